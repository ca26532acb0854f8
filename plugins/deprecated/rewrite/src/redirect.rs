//! Answers that send the client elsewhere.

use http::StatusCode;
use tidegate_plugin::{Context, Origin, Plugin, Refusal, RequestHeader, authority, variables, without_port};
use tidegate_proto::Redirect;

use crate::path::Edit;

/// A certificate authority asks here, over plain HTTP, before there is a certificate.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

/// Redirects every request.
#[derive(Debug)]
pub struct Redirector {
    to: Redirect,
    status: StatusCode,
    path: Option<Edit>,
}

/// Redirects a request that came without TLS.
#[derive(Debug)]
pub struct RequireHttps;

impl Redirector {
    /// `None` if the status or the path's expression is not valid.
    pub fn new(to: &Redirect) -> Option<Self> {
        let path = match &to.path {
            Some(edit) => Some(Edit::new(edit)?),
            None => None,
        };
        Some(Self { status: StatusCode::from_u16(to.status).ok()?, path, to: to.clone() })
    }

    fn location(&self, request: &RequestHeader, origin: &Origin) -> Option<String> {
        let Redirect { location, scheme, host, port, .. } = &self.to;
        if let Some(location) = location {
            return Some(variables::expand(location, request, origin));
        }
        let (own_host, own_port) = without_port(authority(request)?);
        let kept_port = || origin.port.or_else(|| own_port.parse().ok()).filter(|_| scheme.is_none());
        let target = match &self.path {
            Some(edit) => edit.apply(&request.uri)?,
            None => target(request).to_owned(),
        };
        let scheme = scheme.as_deref().unwrap_or(origin.scheme());
        Some(url(scheme, host.as_deref().unwrap_or(own_host), port.or_else(kept_port), &target))
    }
}

impl Plugin for Redirector {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        let location = self.location(request, &context.origin).ok_or(Refusal::BAD_REQUEST)?;
        Err(Refusal::redirect(self.status, &location))
    }
}

impl Plugin for RequireHttps {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        if context.origin.secure || request.uri.path().starts_with(ACME_CHALLENGES) {
            return Ok(());
        }
        let (host, _) = without_port(authority(request).unwrap_or_default());
        let location = url("https", host, context.origin.https_port, target(request));
        Err(Refusal::redirect(StatusCode::PERMANENT_REDIRECT, &location))
    }
}

fn target(request: &RequestHeader) -> &str {
    request.uri.path_and_query().map(|it| it.as_str()).filter(|it| it.starts_with('/')).unwrap_or("/")
}

fn url(scheme: &str, host: &str, port: Option<u16>, target: &str) -> String {
    match (scheme, port) {
        (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}{target}"),
        (_, Some(port)) => format!("{scheme}://{host}:{port}{target}"),
    }
}
