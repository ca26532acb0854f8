//! Cross-origin resource sharing. A preflight is answered here, and so wakes nothing.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use tidegate_plugin::{Context, Plugin, Refusal, RequestHeader, ResponseHeader};
use tidegate_proto::Cors;

const PREFLIGHT: Refusal = Refusal::new(StatusCode::NO_CONTENT, "Preflight", "");

/// Says which origins may call. Its word replaces the app's.
#[derive(Debug)]
pub struct CrossOrigin(pub Cors);

impl Plugin for CrossOrigin {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        let (cors, reply) = (&self.0, &mut context.reply_headers);
        reply.push((VARY, HeaderValue::from_static("Origin")));
        let Some(origin) = request.headers.get(ORIGIN) else { return Ok(()) };
        let is_preflight =
            request.method == Method::OPTIONS && request.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD);

        if cors.origins.iter().any(|pattern| admits(pattern, origin.to_str().unwrap_or_default())) {
            let is_open = has_wildcard(&cors.origins) && (cors.literal_wildcard || !cors.credentials);
            let named = if is_open { HeaderValue::from_static("*") } else { origin.clone() };
            // Beside credentials a browser takes `*` for a name, so what was asked for is repeated.
            let granted = |list: &[String], asked: HeaderName| match has_wildcard(list) {
                true => request.headers.get(asked).cloned(),
                false => joined(list),
            };
            let mut say = |name, value: Option<HeaderValue>| reply.extend(value.map(|value| (name, value)));
            say(ACCESS_CONTROL_ALLOW_ORIGIN, Some(named));
            say(ACCESS_CONTROL_ALLOW_CREDENTIALS, cors.credentials.then(|| HeaderValue::from_static("true")));
            say(ACCESS_CONTROL_EXPOSE_HEADERS, joined(&cors.exposed));
            if is_preflight {
                say(ACCESS_CONTROL_ALLOW_METHODS, granted(&cors.methods, ACCESS_CONTROL_REQUEST_METHOD));
                say(ACCESS_CONTROL_ALLOW_HEADERS, granted(&cors.headers, ACCESS_CONTROL_REQUEST_HEADERS));
                say(ACCESS_CONTROL_MAX_AGE, Some(cors.max_age.into()));
            }
        }
        if is_preflight { Err(PREFLIGHT) } else { Ok(()) }
    }

    fn on_response(&self, response: &mut ResponseHeader, _context: &Context) {
        response.remove_header(&ACCESS_CONTROL_ALLOW_ORIGIN);
        response.remove_header(&ACCESS_CONTROL_ALLOW_CREDENTIALS);
    }
}

fn has_wildcard(list: &[String]) -> bool {
    list.iter().any(|item| item == "*")
}

fn joined(list: &[String]) -> Option<HeaderValue> {
    list.join(", ").parse().ok().filter(|_| !list.is_empty())
}

/// Inside a pattern, `*` stands for labels of the host and for nothing else.
fn admits(pattern: &str, origin: &str) -> bool {
    let (pattern, origin) = (plain(pattern), plain(origin));
    let Some((before, after)) = pattern.split_once('*') else { return pattern == origin };
    let labels = origin.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
    let is_host =
        |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric() || b"-.".contains(&it));
    pattern == "*" || labels.is_some_and(is_host)
}

/// In lower case, and without the scheme's usual port.
fn plain(origin: &str) -> String {
    let origin = origin.to_ascii_lowercase();
    let usual = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(usual).unwrap_or(&origin).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stays_inside_the_host() {
        for (pattern, origin, expected) in [
            ("https://*.example.com", "https://a.b.example.com", true),
            ("https://*.example.com", "https://example.com", false),
            ("https://*.example.com", "http://a.example.com", false),
            ("https://*.example.com", "https://evil.test/.example.com", false),
            ("https://*.example.com", "https://a.example.com:8443", false),
            ("https://Example.com:443", "https://example.com", true),
            ("*", "null", true),
        ] {
            assert_eq!(admits(pattern, origin), expected, "{pattern} and {origin}");
        }
    }
}
