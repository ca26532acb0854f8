//! Parsers for annotation values in nginx's notation.

use std::time::Duration;

use http::HeaderName;
use tidegate_plugin::variables;
use tidegate_proto::{BackendTls, Pattern, PatternError, Protocol, Trust};

use crate::names;
use crate::value::{self, Parsed, count_at_least, items};

/// The variables that are the same for all the requests of one path.
const ROUTE_VARIABLES: [&str; 4] = ["namespace", "ingress_name", "service_name", "service_port"];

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

/// Puts the namespace, the Ingress's name, the Service's name and its port in the place of their variables.
pub fn expand_route_variables(text: &str, values: [&str; 4]) -> String {
    let mut text = text.to_owned();
    for (name, value) in ROUTE_VARIABLES.into_iter().zip(values) {
        text = text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value);
    }
    text
}

/// Go also takes `1`, `t`, `0` and `f`.
pub(super) fn boolean(text: &str) -> Parsed<bool> {
    match text {
        "1" | "t" | "T" => Ok(true),
        "0" | "f" | "F" => Ok(false),
        _ => value::boolean(text),
    }
}

pub(super) fn on_or_off(text: &str) -> Parsed<bool> {
    Ok(one_of(text, &["on", "off"])? == "on")
}

/// A time in a snippet, which unlike one in an annotation may have a unit.
pub(super) fn time(text: &str) -> Parsed<Duration> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let units = [("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)];
    let unit = units.iter().find(|(unit, _)| *unit == &text[digits.len()..]);
    seconds(digits)
        .ok()
        .zip(unit)
        .map(|(time, (_, factor))| time * *factor)
        .ok_or_else(|| "a time such as 90s or 1h".into())
}

pub(super) fn error_codes(text: &str) -> Parsed<Vec<u16>> {
    let codes = items(text).map(|item| item.parse().ok().filter(|code| (400..600).contains(code)));
    codes.collect::<Option<_>>().ok_or_else(|| "statuses from 400 to 599, with commas between them".into())
}

pub(super) fn host_names(text: &str) -> Parsed<Vec<String>> {
    let hosts = items(text).flat_map(str::split_whitespace).map(str::to_ascii_lowercase);
    let checked = hosts.map(|host| names::is_host(host.strip_prefix("*.").unwrap_or(&host)).then_some(host));
    checked
        .collect::<Option<_>>()
        .ok_or_else(|| "host names with commas between them, and no regular expressions".into())
}

/// The name of a Secret, a ConfigMap or a Service, which may follow a namespace and a slash.
pub(super) fn reference(text: &str) -> Parsed<String> {
    let is_valid = text.splitn(2, '/').all(names::is_subdomain);
    is_valid.then(|| text.into()).ok_or_else(|| "the name of an object in this namespace".into())
}

/// The two words of `proxy-cookie-domain` or `proxy-cookie-path`, or none for `off`.
pub(super) fn replacement(text: &str) -> Parsed<Option<(String, String)>> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["off"] => Ok(None),
        [from, to] => Ok(Some((replaced_text(from)?, replaced_text(to)?))),
        _ => Err("the app's value and the client's, with a space between them".into()),
    }
}

pub(super) fn replaced_text(text: &str) -> Parsed<String> {
    if text.starts_with('~') || !is_visible(text) {
        return Err("plain text with no spaces, and no regular expression".into());
    }
    text_with_variables(text.trim_matches(['"', '\'']))
}

/// The statuses among the cases of `proxy-next-upstream`, or `None` for `off`.
pub(super) fn retried_statuses(text: &str) -> Parsed<Option<Vec<u16>>> {
    let mut statuses = Vec::new();
    for word in text.split_whitespace() {
        match (word, word.strip_prefix("http_").and_then(|code| code.parse().ok())) {
            (_, Some(status)) => statuses.push(status),
            ("off", _) => return Ok(None),
            ("error" | "timeout" | "invalid_header" | "non_idempotent", _) => {}
            _ => return Err("cases such as error timeout http_503".into()),
        }
    }
    Ok(Some(statuses))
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
    let tls = name.ends_with('S').then(|| BackendTls::new("", Trust::Anyone));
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

pub(super) fn upstream_host(text: &str) -> Parsed<String> {
    attribute(&expand_route_variables(text, ["x"; 4])).map(|_| text.into())
}

/// Parses a rewrite target, which is a path or a URL with one.
pub(super) fn rewrite_target(text: &str) -> Parsed<String> {
    match split_url(text) {
        Some((_, host, "")) if names::is_host(host) => Ok(format!("{text}/")),
        Some((_, host, rest)) if names::is_host(host) => path(rest).map(|_| text.into()),
        _ => path(text),
    }
}

/// The scheme, the host and the path of a rewrite target that is a URL.
pub fn split_url(text: &str) -> Option<(&str, &str, &str)> {
    let (scheme, rest) = text.split_once("://").filter(|(scheme, _)| matches!(*scheme, "http" | "https"))?;
    let (host, path) = rest.split_at(rest.find(['/', '$']).unwrap_or(rest.len()));
    Some((scheme, host, path))
}

/// Parses a path whose only variables are the capture groups `$1` to `$9`.
pub(super) fn path(text: &str) -> Parsed<String> {
    let has_only_groups = text.split('$').skip(1).all(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let is_path = is_visible(text) && text.starts_with(['/', '$']) && has_only_groups;
    is_path.then(|| text.into()).ok_or_else(|| "a path with no variables but $1 to $9, such as /$2".into())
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
        Some(name) => Err(format!("text without ${name}; docs/reference/ingress.md lists the variables")),
        None => Ok(text.into()),
    }
}

pub(super) fn text_with_route_variables(text: &str) -> Parsed<String> {
    text_with_variables(&expand_route_variables(text, ["x"; 4])).map(|_| text.into())
}

pub(super) fn is_visible(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
