//! The `forward-auth` plugin, which asks another server whether a request may pass.

mod config;
mod request;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, SET_COOKIE, TRANSFER_ENCODING, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tidegate_plugin::config::{BackendRef, check_header_name};
use tidegate_plugin::{
    BodyFilter, BuildContext, ConfigError, Context, Decision, Headers, HttpError, Phase, Plugin, PluginType,
    Refusal, Reply, RequestHeader, RequestState, ReservedHeaders, ResponseHeader, is_grpc, variables,
};

pub use config::Config;

use crate::request::AuthServer;

const AUTH_FAILED: Refusal = Refusal::new(
    StatusCode::INTERNAL_SERVER_ERROR,
    "AuthFailed",
    "The server that checks access gave no verdict.",
);
/// With `content-*`, these describe the auth server's response itself. In the app's request they would do harm.
const RESPONSE_ONLY_HEADERS: [&str; 12] = [
    "cache-control",
    "connection",
    "date",
    "etag",
    "host",
    "keep-alive",
    "server",
    "set-cookie",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "vary",
];
/// Where oauth2-proxy, Authelia, authentik and others name the user whom they have admitted.
const USER_HEADERS: [&str; 5] = [
    "x-auth-request-email",
    "x-auth-request-user",
    "remote-user",
    "x-authentik-username",
    "x-forwarded-user",
];

/// The plugin type `forward-auth`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ForwardAuthType;

struct ForwardAuth {
    server: AuthServer,
    sign_in: Option<SignIn>,
    verdicts: Arc<VerdictReader>,
    /// What the app must not get from the client.
    kept_from_app: ReservedHeaders,
}

struct SignIn {
    url: String,
    /// The query parameter that tells the page where to return to, unless its URL has that already.
    parameter: Option<String>,
}

/// How the auth server's responses are read.
struct VerdictReader {
    admits_only_200: bool,
    relays_responses: bool,
    /// The app's name for each identity header, and the auth server's.
    identity_headers: Vec<(HeaderName, HeaderName)>,
    copies_all_headers: bool,
    always_sets_cookie: bool,
}

/// The auth server's cookies, which the client gets unless the app answers with an error.
#[derive(Clone, Default)]
struct PendingCookies(Vec<HeaderValue>);

impl PluginType for ForwardAuthType {
    const NAME: &str = "forward-auth";
    const PHASE: Phase = Phase::Authentication;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        config.validate()
    }

    fn backends(&self, config: &Config) -> Vec<BackendRef> {
        Vec::from_iter(config.backend_ref.clone())
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let same_names =
            config.allowed_response_headers.iter().filter(|name| *name != "*").map(|name| (name, name));
        let mut identity_headers = Vec::new();
        for (for_app, from_server) in same_names.chain(&config.renamed_response_headers) {
            let field = "allowedResponseHeaders";
            identity_headers
                .push((check_header_name(field, for_app)?, check_header_name(field, from_server)?));
        }
        identity_headers.retain(|(name, _)| ![CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name));
        let sign_in = config.sign_in_url.clone().map(|url| {
            let has_parameter =
                ['?', '&'].iter().any(|start| url.contains(&format!("{start}{}=", config.sign_in_parameter)));
            SignIn { url, parameter: (!has_parameter).then(|| config.sign_in_parameter.clone()) }
        });
        Ok(Box::new(ForwardAuth {
            server: AuthServer::new(&config, context)?,
            sign_in,
            kept_from_app: identity_headers.iter().map(|(name, _)| name.clone()).collect(),
            verdicts: Arc::new(VerdictReader {
                admits_only_200: config.backend_ref.is_some(),
                relays_responses: config.relay_responses || config.backend_ref.is_some(),
                identity_headers,
                copies_all_headers: config.allowed_response_headers.iter().any(|name| name == "*"),
                always_sets_cookie: config.always_set_cookie,
            }),
        }))
    }
}

impl Plugin for ForwardAuth {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        let Some(response) = self.server.ask(request, state) else { return Decision::Refuse(AUTH_FAILED) };
        let sign_in_location = self.sign_in.as_ref().map(|sign_in| sign_in.location(request, state));
        let (verdicts, is_grpc) = (self.verdicts.clone(), is_grpc(&request.headers));
        Decision::Wait(Box::pin(async move {
            match response.await {
                Ok(response) => verdicts.read(response, sign_in_location, is_grpc),
                // The server is one of the gateway's own apps, whose access rules have refused. No other refusal is a
                // verdict: the one for a sleeping app has the status 200.
                Err(HttpError::Refused(refusal)) if matches!(refusal.status.as_u16(), 401 | 403) => {
                    Decision::Refuse(refuse(
                        refusal.status,
                        &refusal.headers.into_iter().collect(),
                        sign_in_location,
                    ))
                }
                Err(error) => {
                    tracing::debug!(?error, "no verdict from an auth server");
                    Decision::Refuse(AUTH_FAILED)
                }
            }
        }))
    }

    /// An identity header that the auth server left out must not come from the client either.
    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        self.kept_from_app.remove_from(request);
    }

    fn response_body(
        &self,
        _request: &RequestHeader,
        response: &mut ResponseHeader,
        state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        let PendingCookies(cookies) = state.extensions.remove().filter(|_| response.status.as_u16() < 400)?;
        for cookie in cookies {
            response.append_header(SET_COOKIE, cookie).ok()?;
        }
        None
    }
}

impl SignIn {
    fn location(&self, request: &RequestHeader, state: &RequestState) -> String {
        let expand = |text| variables::expand_with_state(text, request, state);
        let Some(parameter) = &self.parameter else { return expand(&self.url) };
        let separator = if self.url.contains('?') { '&' } else { '?' };
        let return_url = variables::escape(&expand("$scheme://$http_host$request_uri"));
        format!("{}{separator}{parameter}={return_url}", expand(&self.url))
    }
}

impl VerdictReader {
    fn read(&self, response: Response<Bytes>, sign_in_location: Option<String>, is_grpc: bool) -> Decision {
        let (head, body) = response.into_parts();
        if head.status == StatusCode::OK || head.status.is_success() && !self.admits_only_200 {
            return self.admit(&head.headers);
        }
        let is_sent_to_sign_in = head.status == StatusCode::UNAUTHORIZED && sign_in_location.is_some();
        if !self.relays_responses || is_sent_to_sign_in || is_grpc {
            return Decision::Refuse(refuse(head.status, &head.headers, sign_in_location));
        }
        let mut reply = Reply::new(head.status, "AuthRefused").with_body(body);
        reply.headers = head.headers;
        for name in ["connection", "content-length", "keep-alive", "transfer-encoding", "upgrade"] {
            reply.headers.remove(name);
        }
        Decision::Reply(reply)
    }

    fn admit(&self, headers: &HeaderMap) -> Decision {
        let mut identity = Headers::new();
        if self.copies_all_headers {
            let describes_response = |name: &HeaderName| {
                name.as_str().starts_with("content-") || RESPONSE_ONLY_HEADERS.contains(&name.as_str())
            };
            let is_listed =
                |name: &HeaderName| self.identity_headers.iter().any(|(listed, _)| listed == name);
            let others = headers.iter().filter(|(name, _)| !describes_response(name) && !is_listed(name));
            identity.extend(others.map(|(name, value)| (name.clone(), value.clone())));
        }
        for (for_app, from_server) in &self.identity_headers {
            identity
                .extend(headers.get_all(from_server).iter().map(|value| (for_app.clone(), value.clone())));
        }
        let cookies: Vec<_> = headers.get_all(SET_COOKIE).iter().cloned().collect();
        let user = USER_HEADERS.iter().find_map(|name| headers.get(*name)).cloned();
        let always_sets_cookie = self.always_sets_cookie;
        Decision::Then(Box::new(move |state| {
            state.set_auth_headers(identity);
            if let Some(user) = user {
                state.set_user(user);
            }
            if always_sets_cookie {
                state.context.reply_headers.extend(cookies.into_iter().map(|cookie| (SET_COOKIE, cookie)));
            } else if !cookies.is_empty() {
                state.extensions.get_or_insert_default::<PendingCookies>().0.extend(cookies);
            }
            Decision::Continue
        }))
    }
}

fn refuse(status: StatusCode, headers: &HeaderMap, sign_in_location: Option<String>) -> Refusal {
    let mut refusal = match (status, sign_in_location) {
        (StatusCode::UNAUTHORIZED, Some(location)) => Refusal::redirect(StatusCode::FOUND, &location),
        (StatusCode::UNAUTHORIZED, None) => Refusal::UNAUTHORIZED,
        (StatusCode::FORBIDDEN, _) => Refusal::FORBIDDEN,
        _ => return AUTH_FAILED,
    };
    for name in [WWW_AUTHENTICATE, SET_COOKIE] {
        refusal.headers.extend(headers.get_all(&name).iter().map(|value| (name.clone(), value.clone())));
    }
    refusal
}
