//! The `error-pages` plugin, which replaces errors with the pages of another Service.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, ACCEPT_LANGUAGE, HOST};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::{BackendRef, check_header_name};
use tidegate_plugin::{
    Backend, BuildContext, Bytes, ConfigError, Decision, ErrorPage, ErrorResponse, HeadUse, HeaderValue,
    Phase, Plugin, PluginType, Reply, RequestHeader, RequestState, StatusCode, Subrequest, authority,
    is_grpc, variables,
};

/// The client is waiting for an error that is already known.
const TIMEOUT: Duration = Duration::from_secs(10);
/// As ingress-nginx sends them.
const ADDED_HEADERS: [(&str, &str); 4] = [
    ("X-Format", "$http_accept"),
    ("X-Original-URI", "$request_uri"),
    ("X-Request-ID", "$request_id"),
    ("X-Forwarded-For", "$remote_addr"),
];

/// Replaces errors with the response of another Service to `GET /`, which is told the status in `X-Code`, the client's
/// `Accept` in `X-Format`, and the target in `X-Original-URI`. A caller whom an access rule has refused does not wake that
/// Service. Stop pages, waiting pages and gRPC calls are left alone.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The statuses that are replaced, from 400 to 599.
    pub status_codes: Vec<u16>,
    /// The Service that has the pages, each of up to 1 MiB. The client gets its status, headers and body.
    pub backend_ref: BackendRef,
    /// Whether the app's own errors are passed on, so that only the gateway's are replaced.
    #[serde(default)]
    pub keep_app_errors: bool,
    /// Further headers for that Service, by name.
    #[serde(default)]
    pub request_headers: BTreeMap<String, String>,
}

/// The plugin type `error-pages`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ErrorPagesType;

struct ErrorPages {
    config: Config,
    backend: Arc<dyn Backend>,
}

/// Marks a request that has reached this plugin, and so has passed the access rules.
#[derive(Clone)]
struct Admitted;

impl PluginType for ErrorPagesType {
    const NAME: &str = "error-pages";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if config.status_codes.is_empty() || !config.status_codes.iter().all(|code| (400..600).contains(code))
        {
            return Err(ConfigError::new(
                "statusCodes",
                "it is not a list of errors",
                "list some from 400 to 599",
            ));
        }
        for (name, value) in &config.request_headers {
            let field = format!("requestHeaders.{name}");
            check_header_name(&field, name)?;
            if HeaderValue::try_from(value).is_err() {
                return Err(ConfigError::new(field, "it has a control character", "use one line of text"));
            }
        }
        config.backend_ref.validate("backendRef")
    }

    fn backends(&self, config: &Config) -> Vec<BackendRef> {
        vec![config.backend_ref.clone()]
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(ErrorPages { backend: context.backend(&config.backend_ref)?, config }))
    }
}

impl Plugin for ErrorPages {
    fn decide(&self, _request: &RequestHeader, state: &mut RequestState) -> Decision {
        state.extensions.insert(Admitted);
        Decision::Continue
    }

    fn error_page(
        &self,
        request: &RequestHeader,
        error: ErrorResponse,
        state: &RequestState,
    ) -> Option<ErrorPage> {
        let is_kept = error.is_from_app && self.config.keep_app_errors || is_grpc(&request.headers);
        if is_kept || !self.config.status_codes.contains(&error.status.as_u16()) {
            return None;
        }
        let mut subrequest =
            Subrequest::new(self.head(request, error.status, state)?, Bytes::new(), state.context.origin);
        subrequest.may_wake = state.extensions.get::<Admitted>().is_some() && !state.context.passive;
        let response = self.backend.clone().send(subrequest);
        Some(Box::pin(async move {
            let (head, body) = tokio::time::timeout(TIMEOUT, response).await.ok()?.ok()?.into_parts();
            let mut reply = Reply::new(head.status, "ErrorPage").with_body(body);
            reply.headers = head.headers;
            Some(reply)
        }))
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only()
    }
}

impl ErrorPages {
    fn head(
        &self,
        request: &RequestHeader,
        status: StatusCode,
        state: &RequestState,
    ) -> Option<RequestHeader> {
        let mut head = RequestHeader::build("GET", b"/", None).ok()?;
        head.insert_header(HOST, authority(request).unwrap_or_default()).ok()?;
        head.insert_header("X-Code", status.as_str()).ok()?;
        for name in [ACCEPT, ACCEPT_LANGUAGE] {
            for value in request.headers.get_all(&name) {
                head.append_header(&name, value).ok()?;
            }
        }
        for (name, template) in ADDED_HEADERS {
            head.insert_header(name, variables::expand_with_state(template, request, state)).ok()?;
        }
        for (name, value) in &self.config.request_headers {
            head.insert_header(name.clone(), value).ok()?;
        }
        Some(head)
    }
}
