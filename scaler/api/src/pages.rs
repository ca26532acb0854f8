//! Stop pages and waiting pages: which ConfigMaps a Service refers to, and how their data is parsed.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_proto::Page;

use crate::value::{self, Parsed};
use crate::{Key, Settings, closest, keys, names};

/// Limits the size of a page, because every gateway keeps every page in memory.
const MAX_BYTES: usize = 256 << 10;
const MAX_HEADER_BYTES: usize = 8 << 10;
const KEYS: [&str; 5] = ["page.html", "page.json", "page.txt", "status", "headers"];
/// Headers that a page may not set, because they control framing or mark the response as the gateway's own.
const RESERVED_HEADERS: [&str; 10] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "keep-alive",
    "te",
    "tidegate-reason",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Why a ConfigMap is not a valid page. Each message completes a sentence that starts with the ConfigMap's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PageError {
    /// There is no such ConfigMap.
    #[error("does not exist; create it")]
    Missing,
    /// The page exceeds the size limit.
    #[error("is larger than 256 KiB; link to large images instead of embedding them")]
    TooLarge,
    /// The page would exceed the limit on the total size of all pages.
    #[error(
        "does not fit beside the other pages, which may take 16 MiB in all; share or shrink some, and edit it"
    )]
    NoRoom,
    /// A body is not text.
    #[error("has a control character under {0}; remove it")]
    NotText(String),
    /// It has a key that means nothing here.
    #[error("has the unknown key {0:?}; {1}")]
    UnknownKey(String, String),
    /// It has no keys at all.
    #[error("has no data; give it one of {}", KEYS.join(", "))]
    Empty,
    /// The status code is invalid, or is one whose responses have no body.
    #[error("has a bad status; give a number from 200 to 599, other than 204, 205 and 304")]
    Status,
    /// A line of its headers cannot be sent.
    #[error("has a bad line {0} under headers; write `Name: value` in ASCII, and 8 KiB at most in all")]
    Header(usize),
    /// It sets a header that only the gateway may.
    #[error("sets the header {0}, which is the gateway's to set; remove it")]
    ReservedHeader(String),
    /// `page.json` is not valid JSON.
    #[error("has a page.json that is not JSON ({0}); variables go inside strings")]
    Json(String),
}

/// The ConfigMap of a Service's stop page: its own, or else the default.
pub fn stop_page(meta: &ObjectMeta, settings: &Settings) -> Option<Key> {
    annotated_config_map(meta, keys::STOP_PAGE).or_else(|| settings.sleep.stop_page.clone())
}

/// The ConfigMap of a Service's waiting page. Returns `None` if the Service has no waiting page, and `Some(None)` if
/// it uses the built-in one.
pub fn waiting_page(meta: &ObjectMeta) -> Option<Option<Key>> {
    match value::boolean(keys::annotation(meta, keys::WAITING_PAGE)?) {
        Ok(wanted) => wanted.then_some(None),
        Err(_) => Some(annotated_config_map(meta, keys::WAITING_PAGE)),
    }
}

/// The ConfigMaps that a Service's own annotations refer to. The default from the settings is not included.
pub fn named_by(meta: &ObjectMeta) -> impl Iterator<Item = Key> + use<> {
    annotated_config_map(meta, keys::STOP_PAGE).into_iter().chain(waiting_page(meta).flatten())
}

/// Reads a ConfigMap's `data`.
pub fn read(data: &BTreeMap<String, String>) -> Result<Page, PageError> {
    if data.values().map(String::len).sum::<usize>() > MAX_BYTES {
        return Err(PageError::TooLarge);
    }
    if let Some(key) = data.keys().find(|key| !KEYS.contains(&key.as_str())) {
        let fix = closest(key, KEYS).map_or_else(
            || format!("the keys are {}", KEYS.join(", ")),
            |suggestion| format!("did you mean {suggestion:?}?"),
        );
        return Err(PageError::UnknownKey(key.clone(), fix));
    }
    // Control characters are refused because JSON escapes each to six bytes in the message to the gateway.
    let is_binary = |c: char| c.is_ascii_control() && !c.is_ascii_whitespace();
    if let Some((key, _)) = data.iter().find(|(_, text)| text.contains(is_binary)) {
        return Err(PageError::NotText(key.clone()));
    }
    if data.is_empty() {
        return Err(PageError::Empty);
    }
    let [html, json, text, status, headers] = KEYS.map(|key| data.get(key));
    if let Some(Err(error)) = json.map(|json| serde_json::from_str::<serde::de::IgnoredAny>(json)) {
        return Err(PageError::Json(error.to_string()));
    }
    let has_body = |status: &u16| (200..600).contains(status) && ![204, 205, 304].contains(status);
    let status = status.map(|text| text.trim().parse().ok().filter(has_body).ok_or(PageError::Status));
    Ok(Page {
        status: status.transpose()?,
        headers: read_headers(headers.map_or("", String::as_str))?,
        html: html.cloned(),
        json: json.cloned(),
        text: text.cloned(),
    })
}

/// Checks that `text` is a valid name for an object.
pub(crate) fn name(text: &str) -> Parsed<()> {
    names::is_subdomain(text)
        .then_some(())
        .ok_or_else(|| "the name of an object in the same namespace".into())
}

pub(crate) fn boolean_or_name(text: &str) -> Parsed<()> {
    if value::boolean(text).is_ok() {
        return Ok(());
    }
    name(text).map_err(|_| r#""true", "false", or the name of a ConfigMap in the same namespace"#.into())
}

/// The key of the ConfigMap that `annotation` names, in the object's own namespace.
fn annotated_config_map(meta: &ObjectMeta, annotation: &str) -> Option<Key> {
    let named = keys::annotation(meta, annotation).filter(|text| name(text).is_ok())?;
    Some(Key::new(meta.namespace.clone().unwrap_or_default(), named))
}

fn read_headers(text: &str) -> Result<Vec<(String, String)>, PageError> {
    let (mut headers, mut bytes) = (Vec::new(), 0);
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        bytes += line.len();
        let parts = line.split_once(':').filter(|_| line.is_ascii() && bytes <= MAX_HEADER_BYTES);
        let (name, value) = parts
            .map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim().to_owned()))
            .filter(|(name, value)| {
                HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
            })
            .ok_or(PageError::Header(number))?;
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(PageError::ReservedHeader(name));
        }
        headers.push((name, value));
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_map_that_cannot_be_served_is_refused_with_the_cause() {
        for (key, text, words) in [
            ("page.htm", "", "did you mean \"page.html\"?"),
            ("page.html", &"x".repeat(MAX_BYTES + 1), "larger than"),
            ("page.json", "{\"in\": {{retry-after}}}", "not JSON"),
            ("page.txt", "\0", "control character"),
            ("status", "204", "bad status"),
            ("status", "101", "bad status"),
            ("headers", "A: b\n\nno colon", "bad line 3"),
            ("headers", "A: b\rSet-Cookie: c", "bad line 1"),
            ("headers", &"A: b\n".repeat(3000), "bad line 2049"),
            ("headers", "Content-Length: 1", "content-length"),
        ] {
            let error = read(&[(key.into(), text.into())].into()).unwrap_err().to_string();
            assert!(error.contains(words), "{key}: {error}");
        }
        assert_eq!(read(&BTreeMap::new()), Err(PageError::Empty));
    }
}
