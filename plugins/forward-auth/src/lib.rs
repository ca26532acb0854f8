//! The `forward-auth` plugin, which asks another server whether a request may pass.

mod config;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, FORWARDED, HOST, SET_COOKIE, TE, TRAILER, TRANSFER_ENCODING,
    UPGRADE, WWW_AUTHENTICATE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use tidegate_plugin::{
    BuildContext, Check, ConfigError, Context, HeadUse, Headers, HttpClient, HttpError, HttpRequest, Origin,
    Phase, Plugin, PluginType, Refusal, RequestHeader, ReservedHeaders, variables,
};

pub use config::Config;

const AUTH_FAILED: Refusal = Refusal::new(
    StatusCode::INTERNAL_SERVER_ERROR,
    "AuthFailed",
    "The server that checks access gave no verdict.",
);
/// These describe the client's connection or its body, and the auth server gets neither.
const WITHHELD_HEADERS: [HeaderName; 10] = [
    CONNECTION,
    CONTENT_LENGTH,
    EXPECT,
    FORWARDED,
    HeaderName::from_static("x-forwarded-port"),
    HOST,
    TE,
    TRAILER,
    TRANSFER_ENCODING,
    UPGRADE,
];
/// These tell the auth server about the original request.
const ADDED_HEADERS: [(&str, &str); 11] = [
    ("x-original-uri", "$request_uri"),
    ("x-scheme", "$scheme"),
    ("x-original-url", "$scheme://$http_host$request_uri"),
    ("x-original-method", "$request_method"),
    ("x-auth-request-redirect", "$request_uri"),
    ("x-real-ip", "$remote_addr"),
    ("x-forwarded-for", "$remote_addr"),
    ("x-forwarded-host", "$http_host"),
    ("x-forwarded-proto", "$scheme"),
    ("x-forwarded-method", "$request_method"),
    ("x-forwarded-uri", "$request_uri"),
];

/// The plugin type `forward-auth`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ForwardAuthType;

struct ForwardAuth {
    client: HttpClient,
    url: String,
    method: Method,
    sign_in_url: Option<String>,
    /// The headers of the auth server's response that the app gets.
    identity_headers: Arc<[HeaderName]>,
    /// What the app must not get from the client.
    kept_from_app: ReservedHeaders,
    /// What the auth server must not get from the client.
    kept_from_server: ReservedHeaders,
}

impl PluginType for ForwardAuthType {
    const NAME: &str = "forward-auth";
    const PHASE: Phase = Phase::Authentication;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        config.validate()
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let identity_headers = config.identity_headers()?;
        let added = ADDED_HEADERS.map(|(name, _)| HeaderName::from_static(name));
        Ok(Box::new(ForwardAuth {
            client: context.http_client(),
            method: config.parsed_method()?,
            url: config.url,
            sign_in_url: config.sign_in_url,
            kept_from_app: identity_headers.iter().cloned().collect(),
            kept_from_server: identity_headers.iter().cloned().chain(WITHHELD_HEADERS).chain(added).collect(),
            identity_headers: identity_headers.into(),
        }))
    }
}

impl Plugin for ForwardAuth {
    fn check(&self, request: &RequestHeader, context: &Context) -> Option<Check> {
        let auth_request = self.auth_request(request, &context.origin);
        let sign_in_location = self.sign_in_location(request, &context.origin);
        let (client, identity_headers) = (self.client.clone(), self.identity_headers.clone());
        Some(Box::pin(async move {
            let response = send(&client, auth_request.ok_or(AUTH_FAILED)?).await?;
            let mut refusal = match (response.status(), sign_in_location) {
                (status, _) if status.is_success() => {
                    return Ok(select(response.headers(), &identity_headers));
                }
                (StatusCode::UNAUTHORIZED, Some(location)) => Refusal::redirect(StatusCode::FOUND, &location),
                (StatusCode::UNAUTHORIZED, None) => Refusal::UNAUTHORIZED,
                (StatusCode::FORBIDDEN, _) => Refusal::FORBIDDEN,
                _ => return Err(AUTH_FAILED),
            };
            refusal.headers.extend(select(response.headers(), &[WWW_AUTHENTICATE, SET_COOKIE]));
            Err(refusal)
        }))
    }

    /// An identity header that the auth server left out must not come from the client either.
    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        self.kept_from_app.remove_from(request);
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only().with_request_edits(None)
    }
}

impl ForwardAuth {
    fn auth_request(&self, request: &RequestHeader, origin: &Origin) -> Option<HttpRequest> {
        let mut auth_request =
            HttpRequest::new(self.method.clone(), variables::expand(&self.url, request, origin));
        auth_request.origin = *origin;
        auth_request.max_response_bytes = None;
        let headers = &mut auth_request.headers;
        for (name, value) in &request.headers {
            if !self.kept_from_server.contains(name) {
                headers.append(name, value.clone());
            }
        }
        // HTTP/2 clients split their cookies over several lines, which HTTP/1.1 does not allow.
        let cookies: Vec<_> = request.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1 {
            headers.insert(COOKIE, HeaderValue::from_bytes(&cookies.join(&b"; "[..])).ok()?);
        }
        for (name, template) in ADDED_HEADERS {
            headers.insert(name, variables::expand(template, request, origin).parse().ok()?);
        }
        Some(auth_request)
    }

    /// The sign-in page is told where to return to, unless its URL says so already.
    fn sign_in_location(&self, request: &RequestHeader, origin: &Origin) -> Option<String> {
        let page = self.sign_in_url.as_ref()?;
        let mut location = variables::expand(page, request, origin);
        if !page.contains("?rd=") && !page.contains("&rd=") {
            let return_url = variables::expand("$scheme://$http_host$request_uri", request, origin);
            location += if page.contains('?') { "&rd=" } else { "?rd=" };
            location += &variables::escape(&return_url);
        }
        Some(location)
    }
}

/// Returns the auth server's response. If the server is one of the gateway's own apps, a 401 or 403 from its access
/// rules counts as that response. No other refusal does: the one for a sleeping app has the status 200.
async fn send(client: &HttpClient, request: HttpRequest) -> Result<Response<Bytes>, Refusal> {
    match client.send(request).await {
        Ok(response) => Ok(response),
        Err(HttpError::Refused(refusal)) if matches!(refusal.status.as_u16(), 401 | 403) => {
            let mut response = Response::new(Bytes::new());
            *response.status_mut() = refusal.status;
            response.headers_mut().extend(refusal.headers);
            Ok(response)
        }
        Err(error) => {
            tracing::debug!(?error, "no verdict from an auth server");
            Err(AUTH_FAILED)
        }
    }
}

fn select(headers: &HeaderMap, names: &[HeaderName]) -> Headers {
    names
        .iter()
        .flat_map(|name| headers.get_all(name).iter().map(|value| (name.clone(), value.clone())))
        .collect()
}
