//! The request to the auth server.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, FORWARDED, HOST, TE, TRAILER,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response};
use tidegate_plugin::config::check_header_name;
use tidegate_plugin::{
    Backend, BoxFuture, BuildContext, ConfigError, HttpClient, HttpError, HttpRequest, PrivateCookies,
    RequestHeader, RequestState, ReservedHeaders, Subrequest, authority, variables,
};

use crate::config::Config;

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
const ADDED_HEADERS: [(&str, &str); 12] = [
    ("x-original-uri", "$request_uri"),
    ("x-scheme", "$scheme"),
    ("x-original-url", "$scheme://$http_host$request_uri"),
    ("x-original-method", "$request_method"),
    ("x-auth-request-redirect", "$request_uri"),
    ("x-real-ip", "$remote_addr"),
    ("x-request-id", "$request_id"),
    ("x-forwarded-for", "$remote_addr"),
    ("x-forwarded-host", "$http_host"),
    ("x-forwarded-proto", "$scheme"),
    ("x-forwarded-method", "$request_method"),
    ("x-forwarded-uri", "$request_uri"),
];
/// The limit on a response that is relayed, such as a sign-in page.
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// How the auth server is asked.
pub(crate) struct AuthServer {
    address: Address,
    allowed_headers: Option<Vec<HeaderName>>,
    withheld_headers: ReservedHeaders,
    /// The headers that the server may set for the app. It gets those from the client, but only in their plain spelling.
    identity_headers: ReservedHeaders,
    added_headers: Vec<(HeaderName, String)>,
    max_response_bytes: Option<usize>,
}

enum Address {
    Url { client: HttpClient, url: String, method: Option<Method> },
    Backend { backend: Arc<dyn Backend>, path_prefix: String },
}

impl AuthServer {
    pub fn new(config: &Config, context: &BuildContext) -> Result<Self, ConfigError> {
        let address = match &config.backend_ref {
            Some(backend) => Address::Backend {
                backend: context.backend(backend)?,
                path_prefix: config.path_prefix.clone(),
            },
            None => Address::Url {
                client: context.http_client(),
                url: config.url.clone(),
                method: config.parsed_method()?,
            },
        };
        let mut added_headers =
            Vec::from(ADDED_HEADERS.map(|(name, text)| (HeaderName::from_static(name), text.to_owned())));
        for (name, text) in &config.request_headers {
            added_headers.push((check_header_name("requestHeaders", name)?, text.clone()));
        }
        // The request has no body, whatever the config says.
        added_headers.retain(|(name, _)| ![CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name));
        let allowed_headers = config
            .allowed_request_headers
            .as_ref()
            .map(|names| names.iter().filter_map(|name| name.parse().ok()).chain([AUTHORIZATION]).collect());
        Ok(Self {
            allowed_headers,
            identity_headers: config
                .allowed_response_headers
                .iter()
                .chain(config.renamed_response_headers.keys())
                .filter_map(|name| name.parse().ok())
                .collect(),
            withheld_headers: added_headers
                .iter()
                .map(|(name, _)| name.clone())
                .chain(WITHHELD_HEADERS)
                .collect(),
            added_headers,
            max_response_bytes: (config.relay_responses || config.backend_ref.is_some())
                .then_some(MAX_RESPONSE_BYTES),
            address,
        })
    }

    /// `None` if no request can be made from the client's.
    pub fn ask(
        &self,
        request: &RequestHeader,
        state: &RequestState,
    ) -> Option<BoxFuture<Result<Response<Bytes>, HttpError>>> {
        let (headers, origin) = (self.headers(request, state)?, state.context.origin);
        match &self.address {
            Address::Url { client, url, method } => {
                let method = method.as_ref().unwrap_or(&request.method).clone();
                let mut asked = HttpRequest::new(method, variables::expand_with_state(url, request, state));
                (asked.headers, asked.origin, asked.max_response_bytes) =
                    (headers, origin, self.max_response_bytes);
                let client = client.clone();
                Some(Box::pin(async move { client.send(asked).await }))
            }
            Address::Backend { backend, path_prefix } => {
                let target = request.uri.path_and_query().map_or("/", |target| target.as_str());
                let target = format!("{}{target}", path_prefix.trim_end_matches('/'));
                let mut head = RequestHeader::build(request.method.clone(), target.as_bytes(), None).ok()?;
                head.insert_header(HOST, authority(request).unwrap_or_default()).ok()?;
                head.insert_header(CONTENT_LENGTH, 0).ok()?;
                for name in headers.keys() {
                    head.remove_header(name);
                }
                for (name, value) in &headers {
                    head.append_header(name, value).ok()?;
                }
                let mut asked = Subrequest::new(head, Bytes::new(), origin);
                asked.max_response_bytes = self.max_response_bytes;
                let response = backend.clone().send(asked);
                Some(Box::pin(async move { response.await.map_err(HttpError::Refused) }))
            }
        }
    }

    fn headers(&self, request: &RequestHeader, state: &RequestState) -> Option<HeaderMap> {
        let checked: ReservedHeaders = state.auth_headers.iter().map(|(name, _)| name.clone()).collect();
        let mut headers = HeaderMap::new();
        for (name, value) in &request.headers {
            let is_plain = name.as_str().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            let is_disguised = !is_plain && self.identity_headers.contains(name);
            let is_allowed =
                self.allowed_headers.as_ref().map_or(!is_disguised, |allowed| allowed.contains(name));
            if is_allowed && !self.withheld_headers.contains(name) && !checked.contains(name) {
                headers.append(name, value.clone());
            }
        }
        // HTTP/2 clients split their cookies over several lines, which HTTP/1.1 does not allow.
        let cookies = PrivateCookies::join_others(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
        headers.remove(COOKIE);
        if !cookies.is_empty() {
            headers.insert(COOKIE, HeaderValue::from_bytes(&cookies).ok()?);
        }
        // The server gets what earlier plugins have found out, such as the subject of a client certificate.
        for (name, value) in state.auth_headers.iter().filter(|(_, value)| !value.is_empty()) {
            headers.append(name, value.clone());
        }
        for (name, template) in &self.added_headers {
            match variables::expand_with_state(template, request, state) {
                value if value.is_empty() => headers.remove(name),
                value => headers.insert(name, value.parse().ok()?),
            };
        }
        Some(headers)
    }
}
