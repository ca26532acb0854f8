//! The `cors` plugin: cross-origin resource sharing. It answers preflights itself, so they wake nothing.

mod config;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use tidegate_plugin::{
    BuildContext, ConfigError, Context, Decision, HeadUse, Headers, Phase, Plugin, PluginType, Refusal,
    RequestHeader, RequestState, ResponseHeader,
};

pub use config::Config;

/// The status and the reason of the answer to a preflight.
pub const PREFLIGHT: Refusal = Refusal::new(StatusCode::NO_CONTENT, "Preflight", "");

/// The plugin type `cors`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CorsType;

struct Cors(tidegate_proto::Cors);

impl PluginType for CorsType {
    const NAME: &str = "cors";
    const PHASE: Phase = Phase::Redirect;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        config.validate()
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(Cors(config.into())))
    }
}

impl Plugin for Cors {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        add_response_headers(&self.0, request, &mut state.context.reply_headers);
        if is_preflight(request) { Decision::answer(request, PREFLIGHT) } else { Decision::Continue }
    }

    fn on_response(&self, response: &mut ResponseHeader, _context: &Context) {
        remove_app_headers(response);
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only().with_response_edits(None)
    }
}

/// Whether a browser is asking for permission to send another request.
pub fn is_preflight(request: &RequestHeader) -> bool {
    request.method == Method::OPTIONS
        && request.headers.contains_key(ORIGIN)
        && request.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
}

/// Adds to `headers` those that the response to `request` must have.
pub fn add_response_headers(cors: &tidegate_proto::Cors, request: &RequestHeader, headers: &mut Headers) {
    headers.push((VARY, HeaderValue::from_static("Origin")));
    let Some(origin) = request.headers.get(ORIGIN) else { return };
    let origin_text = origin.to_str().unwrap_or_default();
    if !cors.origins.iter().any(|pattern| matches_origin(pattern, origin_text, cors.single_label_wildcard)) {
        return;
    }
    let mut add = |name, value: Option<HeaderValue>| {
        if let Some(value) = value {
            headers.push((name, value));
        }
    };
    let allows_any = has_wildcard(&cors.origins) && (cors.literal_wildcard || !cors.credentials);
    add(
        ACCESS_CONTROL_ALLOW_ORIGIN,
        Some(if allows_any { HeaderValue::from_static("*") } else { origin.clone() }),
    );
    add(ACCESS_CONTROL_ALLOW_CREDENTIALS, cors.credentials.then_some(HeaderValue::from_static("true")));
    add(ACCESS_CONTROL_EXPOSE_HEADERS, join(&cors.exposed));
    if is_preflight(request) {
        // With credentials, a browser takes `*` for a literal name. So a wildcard repeats what was asked for.
        let allowed = |list: &[String], asked: HeaderName| {
            if has_wildcard(list) { request.headers.get(asked).cloned() } else { join(list) }
        };
        add(ACCESS_CONTROL_ALLOW_METHODS, allowed(&cors.methods, ACCESS_CONTROL_REQUEST_METHOD));
        add(ACCESS_CONTROL_ALLOW_HEADERS, allowed(&cors.headers, ACCESS_CONTROL_REQUEST_HEADERS));
        add(ACCESS_CONTROL_MAX_AGE, Some(cors.max_age.into()));
    }
}

/// Removes the headers with which the app itself would allow an origin.
pub fn remove_app_headers(response: &mut ResponseHeader) {
    response.remove_header(&ACCESS_CONTROL_ALLOW_ORIGIN);
    response.remove_header(&ACCESS_CONTROL_ALLOW_CREDENTIALS);
}

fn has_wildcard(list: &[String]) -> bool {
    list.iter().any(|item| item == "*")
}

fn join(list: &[String]) -> Option<HeaderValue> {
    if list.is_empty() { None } else { list.join(", ").parse().ok() }
}

/// Inside a pattern, `*` stands for labels of the host and for nothing else.
fn matches_origin(pattern: &str, origin: &str, is_single_label: bool) -> bool {
    let (pattern, origin) = (normalize(pattern), normalize(origin));
    let Some((before, after)) = pattern.split_once('*') else { return pattern == origin };
    let wildcard_part = origin.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
    let is_labels = |text: &str| {
        let is_allowed =
            |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'.' && !is_single_label;
        !text.is_empty() && text.bytes().all(is_allowed)
    };
    pattern == "*" || wildcard_part.is_some_and(is_labels)
}

/// The origin in lower case, and without the scheme's default port.
fn normalize(origin: &str) -> String {
    let origin = origin.to_ascii_lowercase();
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(default_port).unwrap_or(&origin).to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidegate_plugin::{Registry, Services};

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
            assert_eq!(matches_origin(pattern, origin, false), expected, "{pattern} and {origin}");
        }
        let origins = ["https://a.example.com", "https://a.b.example.com"];
        assert_eq!(
            origins.map(|origin| matches_origin("https://*.example.com", origin, true)),
            [true, false]
        );
    }

    #[test]
    fn a_preflight_gets_a_reply_and_by_default_a_wildcard_never_grants_credentials() {
        let config = json!({"allowOrigins": ["*"], "allowMethods": ["*"], "allowCredentials": true});
        let plugin = Registry::default().register(CorsType).build_standalone(
            "cors",
            "id",
            &config,
            &Services::default(),
        );
        let mut request = RequestHeader::build("OPTIONS", b"/", None).unwrap();
        request.insert_header(ORIGIN, "https://a.test").unwrap();
        request.insert_header(ACCESS_CONTROL_REQUEST_METHOD, "PUT").unwrap();
        let mut state = RequestState::default();
        let Decision::Reply(reply) = plugin.unwrap().decide(&request, &mut state) else { panic!("no reply") };
        assert_eq!((reply.status.as_u16(), reply.reason), (204, "Preflight"));
        let headers: http::HeaderMap = state.context.reply_headers.into_iter().collect();
        assert_eq!(headers[ACCESS_CONTROL_ALLOW_ORIGIN], "*");
        assert_eq!(headers[ACCESS_CONTROL_ALLOW_METHODS], "PUT");
    }

    #[test]
    fn an_origin_with_a_path_is_refused() {
        let registry = Registry::default().register(CorsType);
        let error = registry.get("cors").unwrap().validate(&json!({"allowOrigins": ["https://a.test/"]}));
        assert_eq!(error.unwrap_err().field, "allowOrigins[0]");
    }
}
