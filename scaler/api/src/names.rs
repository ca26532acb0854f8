//! The syntax of Kubernetes names, and the names of the objects that we derive from others.

use md5::{Digest, Md5};

const MAX_LABEL_LEN: usize = 63;
const MAX_SUBDOMAIN_LEN: usize = 253;
/// The room that is left in a label beside an MD5 hash in hex.
const ROOM_BESIDE_HASH: usize = MAX_LABEL_LEN - 32;

/// Returns `parent` followed by `suffix`, shortened with a hash if that exceeds 63 characters.
///
/// Knative derives the same name, so the objects that it created are found after a migration.
pub fn child(parent: &str, suffix: &str) -> String {
    if parent.len() + suffix.len() <= MAX_LABEL_LEN {
        return format!("{parent}{suffix}");
    }
    if suffix.len() < ROOM_BESIDE_HASH {
        return format!("{}{}{suffix}", truncate(parent, ROOM_BESIDE_HASH - suffix.len()), md5(parent));
    }
    let whole =
        format!("{}{}{suffix}", truncate(parent, ROOM_BESIDE_HASH), md5(&format!("{parent}{suffix}")));
    truncate(&whole, MAX_LABEL_LEN).trim_end_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()
}

/// The name of the Revision that a Configuration makes at `generation`, unless its template names one.
pub fn revision(configuration: &str, generation: i64) -> String {
    child(configuration, &format!("-{generation:05}"))
}

/// Whether `name` is a DNS-1123 label: at most 63 lower-case letters, digits and inner hyphens.
pub fn is_label(name: &str) -> bool {
    name.len() <= MAX_LABEL_LEN && is_word(name)
}

/// Whether `name` is a DNS-1035 label, which also starts with a letter.
pub fn is_service_name(name: &str) -> bool {
    is_label(name) && name.starts_with(|c: char| c.is_ascii_lowercase())
}

/// Whether `name` is a DNS-1123 subdomain, as Kubernetes checks it: with no limit on each part.
pub fn is_subdomain(name: &str) -> bool {
    name.len() <= MAX_SUBDOMAIN_LEN && name.split('.').all(is_word)
}

/// Whether `name` is a valid host name: a subdomain in which each part is a valid label.
pub fn is_host(name: &str) -> bool {
    name.len() <= MAX_SUBDOMAIN_LEN && name.split('.').all(is_label)
}

/// Whether `key` can name a label or an annotation.
pub(crate) fn is_label_key(key: &str) -> bool {
    key.split_once('/')
        .map_or(is_label_word(key), |(prefix, name)| is_subdomain(prefix) && is_label_word(name))
}

/// Whether `text` can be a label's value, or its name after the prefix.
pub(crate) fn is_label_word(text: &str) -> bool {
    is_label(&text.to_ascii_lowercase().replace(['_', '.'], "-"))
}

fn is_word(text: &str) -> bool {
    let allowed = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-';
    !text.is_empty() && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

fn truncate(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn md5(text: &str) -> String {
    Md5::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `name` and `value` make a valid HTTP header.
pub fn is_header(name: &str, value: &str) -> bool {
    http::HeaderName::try_from(name).is_ok() && http::HeaderValue::try_from(value).is_ok()
}
