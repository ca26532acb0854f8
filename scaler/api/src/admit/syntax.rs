//! Checks on text fields that several validators share.

use crate::Findings;

/// Describes a DNS-1123 label in an error message.
pub(super) const LABEL_SYNTAX: &str = "at most 63 lower-case letters, digits and inner hyphens";
/// Describes a DNS-1035 label in an error message.
pub(super) const NAME_SYNTAX: &str =
    "at most 63 lower-case letters, digits and inner hyphens, starting with a letter";

/// The value of a text field, unless it is absent or empty. Go clients write an unset field as `""`.
pub(super) fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// Refuses the field at `path` if it is set to a value that is not in `allowed`.
pub(super) fn one_of(field: &Option<String>, allowed: &[&str], path: String, findings: &mut Findings) {
    if let Some(text) = non_empty(field).filter(|text| !allowed.contains(text)) {
        findings.invalid(path, text, &allowed.join(" or "));
    }
}
