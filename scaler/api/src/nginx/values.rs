//! Parsers for annotation values in nginx's notation.

use std::time::Duration;

use http::HeaderName;
use tidegate_plugin::variables;
use tidegate_proto::{BackendTls, Pattern, PatternError, Protocol, Trust};

use crate::value::{Parsed, count_at_least, items};

/// Checks a regular expression.
pub fn pattern(text: &str) -> Result<String, String> {
    Pattern::measure(text).map(|_| text.into()).map_err(|error| simpler_pattern(&error))
}

/// Describes what is expected instead of a regular expression that was refused with `error`.
pub fn simpler_pattern(error: &PatternError) -> String {
    format!("a simpler regular expression ({error})")
}

pub(super) fn one_of(text: &str, words: &[&'static str]) -> Parsed<&'static str> {
    words.iter().copied().find(|word| word.eq_ignore_ascii_case(text)).ok_or_else(|| words.join(" or "))
}

pub(super) fn size(text: &str) -> Parsed<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g"].iter().position(|known| known.eq_ignore_ascii_case(unit));
    let bytes = digits
        .parse::<u64>()
        .ok()
        .zip(power)
        .and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    bytes.ok_or_else(|| "a size such as 512k or 8m, or 0 for no limit".into())
}

pub(super) fn seconds(text: &str) -> Parsed<Duration> {
    count_at_least(text, 1)
        .map(|seconds| Duration::from_secs(seconds.into()))
        .map_err(|_| "a number of seconds, with no unit".into())
}

pub(super) fn redirect_code(text: &str) -> Parsed<u16> {
    text.parse()
        .ok()
        .filter(|code| matches!(code, 300..=303 | 307 | 308))
        .ok_or_else(|| "300 to 303, 307 or 308".into())
}

pub(super) fn backend_protocol(text: &str) -> Parsed<(Option<Protocol>, Option<BackendTls>)> {
    let name = one_of(text, &["HTTP", "HTTPS", "GRPC", "GRPCS"])?;
    let protocol = if name.starts_with("GRPC") { Protocol::H2c } else { Protocol::Http1 };
    // nginx does not check the app's certificate either.
    let tls = name.ends_with('S').then(|| BackendTls { server_name: String::new(), trust: Trust::Anyone });
    Ok((Some(protocol), tls))
}

pub(super) fn token(text: &str) -> Parsed<String> {
    HeaderName::try_from(text).map(|_| text.into()).map_err(|_| "one word, such as a header's name".into())
}

pub(super) fn tokens(text: &str) -> Parsed<Vec<String>> {
    items(text).map(token).collect::<Parsed<_>>().map_err(|_| "names with commas between them".into())
}

/// Parses text that is safe to put into a cookie attribute or a `Host` header.
pub(super) fn attribute(text: &str) -> Parsed<String> {
    let is_plain = is_visible(text) && !text.contains([';', '$', '@']);
    is_plain.then(|| text.into()).ok_or_else(|| "text with no spaces, semicolons or variables".into())
}

pub(super) fn origins(text: &str) -> Parsed<Vec<String>> {
    let is_origin = |origin: &str| {
        origin == "*"
            || origin == "null"
            || origin.split_once("://").is_some_and(|(_, host)| !host.contains('/'))
    };
    let all = items(text)
        .map(|origin| (is_visible(origin) && is_origin(origin)).then(|| origin.to_owned()))
        .collect::<Option<_>>();
    all.ok_or_else(|| "origins such as https://app.example.com, or *".into())
}

/// Parses a rewrite target. Its only variables are the capture groups `$1` to `$9`.
pub(super) fn path(text: &str) -> Parsed<String> {
    let has_only_groups = text.split('$').skip(1).all(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let is_path = is_visible(text) && text.starts_with(['/', '$']) && has_only_groups;
    is_path.then(|| text.into()).ok_or_else(|| "a path, such as /$2; for a URL, use temporal-redirect".into())
}

pub(super) fn url(text: &str) -> Parsed<String> {
    let has_scheme = ["http://", "https://", "$scheme://"].iter().any(|scheme| text.starts_with(scheme));
    if has_scheme && is_visible(text) {
        text_with_variables(text)
    } else {
        Err("a URL that starts with http:// or https://".into())
    }
}

pub(super) fn location(text: &str) -> Parsed<String> {
    if text.starts_with('/') && is_visible(text) { text_with_variables(text) } else { url(text) }
}

pub(super) fn text_with_variables(text: &str) -> Parsed<String> {
    match variables::unknown(text) {
        Some(name) => Err(format!("text without ${name}; docs/ingress.md lists the variables")),
        None => Ok(text.into()),
    }
}

fn is_visible(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
