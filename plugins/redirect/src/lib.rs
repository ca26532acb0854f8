//! The `redirect` plugin, which sends clients elsewhere, or to the same URL with TLS.

mod config;

use http::StatusCode;
use tidegate_plugin::{
    BuildContext, ConfigError, Decision, HeadUse, Origin, Phase, Plugin, PluginType, Refusal, RequestHeader,
    RequestState, authority, variables, without_port,
};
use tidegate_url_rewrite::PathEditor;

pub use config::Config;

/// A certificate authority asks here, over plain HTTP, before there is a certificate.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

/// The plugin type `redirect`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct RedirectType;

/// Redirects requests.
#[derive(Debug)]
#[non_exhaustive]
pub struct Redirect {
    status: StatusCode,
    destination: Destination,
}

#[derive(Debug)]
enum Destination {
    /// The same URL with TLS, for a request that came without.
    Https,
    /// A text with variables.
    Location(String),
    /// The request's URL with these parts replaced.
    Parts { scheme: Option<String>, host: Option<String>, port: Option<u16>, path: Option<Box<PathEditor>> },
}

impl PluginType for RedirectType {
    const NAME: &str = "redirect";
    const PHASE: Phase = Phase::Redirect;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        config.validate()
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let code = config.status_code.unwrap_or(if config.require_https { 308 } else { 302 });
        let status = StatusCode::from_u16(code)
            .map_err(|_| ConfigError::new("statusCode", "it is not a status", "use one such as 302"))?;
        let destination = if config.require_https {
            Destination::Https
        } else if let Some(location) = config.location {
            Destination::Location(location)
        } else {
            let path = config.path.map(|modifier| modifier.editor()).transpose()?.map(Box::new);
            Destination::Parts { scheme: config.scheme, host: config.hostname, port: config.port, path }
        };
        Ok(Box::new(Redirect { status, destination }))
    }
}

impl Plugin for Redirect {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        match self.answer(request, &state.context.origin) {
            Some(answer) => Decision::answer(request, answer),
            None => Decision::Continue,
        }
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only()
    }
}

impl Redirect {
    /// Redirects requests that came without TLS, with the status 308.
    pub const TO_HTTPS: Self =
        Self { status: StatusCode::PERMANENT_REDIRECT, destination: Destination::Https };

    /// Redirects every request. `None` if the status or the path's expression is not valid.
    pub fn new(to: &tidegate_proto::Redirect) -> Option<Self> {
        let path = match &to.path {
            Some(edit) => Some(Box::new(PathEditor::new(edit)?)),
            None => None,
        };
        let destination = match &to.location {
            Some(location) => Destination::Location(location.clone()),
            None => {
                Destination::Parts { scheme: to.scheme.clone(), host: to.host.clone(), port: to.port, path }
            }
        };
        Some(Self { status: StatusCode::from_u16(to.status).ok()?, destination })
    }

    /// The redirect for a request, or a 400 if no URL can be made from it. `None` if the request passes.
    pub fn answer(&self, request: &RequestHeader, origin: &Origin) -> Option<Refusal> {
        let passes = match &self.destination {
            Destination::Https => origin.secure || request.uri.path().starts_with(ACME_CHALLENGES),
            Destination::Parts { path: Some(editor), .. } => !editor.applies_to(&request.uri),
            _ => false,
        };
        if passes {
            return None;
        }
        let location = self.location(request, origin);
        Some(location.map_or(Refusal::BAD_REQUEST, |location| Refusal::redirect(self.status, &location)))
    }

    fn location(&self, request: &RequestHeader, origin: &Origin) -> Option<String> {
        match &self.destination {
            Destination::Https => {
                let (host, _) = without_port(authority(request).unwrap_or_default());
                Some(url("https", host, origin.https_port, target(request)))
            }
            Destination::Location(location) => Some(variables::expand(location, request, origin)),
            Destination::Parts { scheme, host, port, path } => {
                let (request_host, request_port) = without_port(authority(request)?);
                // A new scheme brings its own default port.
                let kept_port =
                    if scheme.is_some() { None } else { origin.port.or(request_port.parse().ok()) };
                let target = match path {
                    Some(editor) => editor.apply(&request.uri)?,
                    None => target(request).to_owned(),
                };
                let scheme = scheme.as_deref().unwrap_or(origin.scheme());
                Some(url(scheme, host.as_deref().unwrap_or(request_host), port.or(kept_port), &target))
            }
        }
    }
}

fn target(request: &RequestHeader) -> &str {
    let target = request.uri.path_and_query().map(|target| target.as_str());
    target.filter(|target| target.starts_with('/')).unwrap_or("/")
}

fn url(scheme: &str, host: &str, port: Option<u16>, target: &str) -> String {
    match (scheme, port) {
        (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}{target}"),
        (_, Some(port)) => format!("{scheme}://{host}:{port}{target}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tidegate_plugin::{Registry, Services};

    use super::*;

    fn decide(config: &Value, target: &str, content_type: &str) -> Decision {
        let registry = Registry::default().register(RedirectType);
        let plugin = registry.build_standalone("redirect", "id", config, &Services::default()).unwrap();
        let mut request = RequestHeader::build("GET", target.as_bytes(), None).unwrap();
        request.insert_header("host", "app.test:8080").unwrap();
        request.insert_header("content-type", content_type).unwrap();
        plugin.decide(&request, &mut RequestState::default())
    }

    #[test]
    fn a_redirect_is_a_reply_that_is_not_cached() {
        for (config, status, location) in [
            (json!({"requireHttps": true}), 308, "https://app.test/a?b"),
            (json!({"hostname": "new.test", "statusCode": 301}), 301, "http://new.test:8080/a?b"),
            (json!({"scheme": "https", "path": {"replaceFullPath": "/c"}}), 302, "https://app.test/c?b"),
            (json!({"location": "/in?to=$uri"}), 302, "/in?to=/a"),
        ] {
            let Decision::Reply(reply) = decide(&config, "/a?b", "") else { panic!("no reply for {config}") };
            assert_eq!((reply.status.as_u16(), reply.reason), (status, "Redirect"));
            assert_eq!(reply.headers["location"], location);
            assert_eq!(reply.headers["cache-control"], "no-store");
        }
    }

    #[test]
    fn grpc_is_refused_and_challenges_and_unmatched_paths_pass() {
        let https = json!({"requireHttps": true});
        assert!(
            matches!(decide(&https, "/", "application/grpc"), Decision::Refuse(refusal) if refusal.reason == "Redirect")
        );
        assert!(matches!(decide(&https, "/.well-known/acme-challenge/x", ""), Decision::Continue));
        let moved = json!({"path": {"prefix": "/old", "replacePrefixMatch": "/new"}});
        assert!(matches!(decide(&moved, "/new/a", ""), Decision::Continue));
    }

    #[test]
    fn a_fault_is_named_by_its_field() {
        let registry = Registry::default().register(RedirectType);
        for (config, field) in [
            (json!({}), ""),
            (json!({"requireHttps": true, "port": 1}), ""),
            (json!({"port": 1, "statusCode": 200}), "statusCode"),
            (json!({"scheme": "ftp"}), "scheme"),
            (json!({"location": "example.com"}), "location"),
        ] {
            assert_eq!(registry.get("redirect").unwrap().validate(&config).unwrap_err().field, field);
        }
    }
}
