//! Distinguished names as RFC 2253 and nginx write them, such as `CN=ann,O=Example`.

use std::fmt::Write;

use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

pub(crate) fn subject_and_issuer(certificate: &[u8]) -> Option<(String, String)> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some((format_name(parsed.subject()), format_name(parsed.issuer())))
}

fn format_name(name: &X509Name) -> String {
    let mut parts: Vec<_> =
        name.iter_rdn().map(|part| Vec::from_iter(part.iter().map(format_attribute)).join("+")).collect();
    parts.reverse();
    parts.join(",")
}

/// The value is escaped, so that it cannot pass for a further attribute.
fn format_attribute(attribute: &AttributeTypeAndValue) -> String {
    let mut text = match oid2abbrev(attribute.attr_type(), oid_registry()) {
        Ok("Email") => "emailAddress=".to_owned(),
        Ok(name) => format!("{name}="),
        Err(_) => format!("{}=", attribute.attr_type().to_id_string()),
    };
    let value = attribute.as_slice();
    for (index, &byte) in value.iter().enumerate() {
        let is_at_edge =
            index == 0 && matches!(byte, b'#' | b' ') || index + 1 == value.len() && byte == b' ';
        if is_at_edge || b",+\"\\<>;".contains(&byte) {
            text.extend(['\\', byte.into()]);
        } else if (b' '..=b'~').contains(&byte) {
            text.push(byte.into());
        } else {
            write!(text, "\\{byte:02X}").ok();
        }
    }
    text
}
