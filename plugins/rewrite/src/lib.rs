//! The `rewrite` plugin, which changes the path and the host that the app sees.

mod editor;
mod path_modifier;

use http::HeaderValue;
use http::header::HOST;
use http::uri::{PathAndQuery, Uri};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::check_hostname;
use tidegate_plugin::{
    BuildContext, ConfigError, Context, HeadUse, Phase, Plugin, PluginType, Refusal, RequestHeader,
};
use tidegate_proto::PathEdit;

pub use editor::PathEditor;
pub use path_modifier::PathModifier;

/// Changes the path and the host that the app sees. The request still goes to the same app.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The `Host` that the app gets.
    pub hostname: Option<String>,
    /// The change to the path. A request whose new path would have a `..` segment is refused.
    pub path: Option<PathModifier>,
    /// The `X-Forwarded-Prefix` that the app gets with a changed path. `$1` to `$9` are the groups of `path.regex`.
    pub forwarded_prefix: Option<String>,
}

/// The plugin type `rewrite`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct RewriteType;

/// Changes the path.
#[derive(Debug)]
#[non_exhaustive]
pub struct RewritePath(PathEditor);

/// Changes the host.
#[derive(Debug)]
#[non_exhaustive]
pub struct RewriteHost(HeaderValue);

struct Rewrite {
    host: Option<RewriteHost>,
    path: Option<RewritePath>,
    forwarded_prefix: Option<String>,
}

impl PluginType for RewriteType {
    const NAME: &str = "rewrite";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if let Some(hostname) = &config.hostname {
            check_hostname("hostname", hostname)?;
        }
        if config.forwarded_prefix.as_ref().is_some_and(|prefix| HeaderValue::try_from(prefix).is_err()) {
            return Err(ConfigError::new("forwardedPrefix", "it has a control character", "use a path"));
        }
        match &config.path {
            Some(path) => path.validate(),
            None if config.hostname.is_some() => Ok(()),
            None => Err(ConfigError::new("", "it changes nothing", "add hostname or path")),
        }
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let invalid_host = || ConfigError::new("hostname", "no header can carry it", "use a host name");
        let host =
            config.hostname.map(|name| RewriteHost::new(&name).ok_or_else(invalid_host)).transpose()?;
        let path = config.path.map(|modifier| modifier.editor()).transpose()?.map(RewritePath);
        Ok(Box::new(Rewrite { host, path, forwarded_prefix: config.forwarded_prefix }))
    }
}

impl Plugin for Rewrite {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        self.path.as_ref().map_or(Ok(()), |path| path.on_request(request, context))
    }

    fn on_forward(&self, request: &mut RequestHeader, context: &Context) {
        if let Some(host) = &self.host {
            host.on_forward(request, context);
        }
        if let Some(path) = &self.path {
            if let Some(template) = self.forwarded_prefix.as_ref().filter(|_| path.0.applies_to(&request.uri))
                && let Some(prefix) = path.0.with_groups(template, &request.uri)
            {
                request.insert_header("X-Forwarded-Prefix", prefix).ok();
            }
            path.on_forward(request, context);
        }
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::none().with_request_edits(None)
    }
}

impl RewritePath {
    /// `None` if the edit's expression is not valid.
    pub fn new(edit: &PathEdit) -> Option<Self> {
        PathEditor::new(edit).map(Self)
    }

    fn rewritten(&self, uri: &Uri) -> Option<Uri> {
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = Some(PathAndQuery::try_from(self.0.apply(uri)?).ok()?);
        Uri::from_parts(parts).ok()
    }
}

impl Plugin for RewritePath {
    /// `on_forward` cannot refuse, so a path that cannot be rewritten is refused here, before it wakes the app.
    fn on_request(&self, request: &RequestHeader, _context: &mut Context) -> Result<(), Refusal> {
        if self.0.applies_to(&request.uri) && self.rewritten(&request.uri).is_none() {
            return Err(Refusal::BAD_REQUEST);
        }
        Ok(())
    }

    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        if self.0.applies_to(&request.uri)
            && let Some(uri) = self.rewritten(&request.uri)
        {
            request.set_uri(uri);
        }
    }
}

impl RewriteHost {
    /// `None` if no header can carry the host.
    pub fn new(host: &str) -> Option<Self> {
        host.parse().ok().map(Self)
    }
}

impl Plugin for RewriteHost {
    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        request.insert_header(HOST, &self.0).ok();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidegate_plugin::{Registry, Services};

    use super::*;

    #[test]
    fn only_a_path_that_matches_is_changed() {
        let prefix = json!({"prefix": "/api", "replacePrefixMatch": "/v2"});
        let regex = json!({"regex": "^/u/(.*)", "replaceRegexMatch": "/users/$1"});
        for (path, target, expected) in [
            (&prefix, "/api/a?b", "/v2/a?b"),
            (&prefix, "/%61pi", "/v2"),
            (&prefix, "/apiary", "/apiary"),
            (&json!({"replacePrefixMatch": "/app"}), "/a", "/app/a"),
            (&regex, "/u/ann", "/users/ann"),
            (&regex, "/other", "/other"),
        ] {
            let registry = Registry::default().register(RewriteType);
            let plugin =
                registry.build_standalone("rewrite", "id", &json!({"path": path}), &Services::default());
            let mut request = RequestHeader::build("GET", target.as_bytes(), None).unwrap();
            plugin.unwrap().on_forward(&mut request, &Context::default());
            assert_eq!(request.uri, expected);
        }
    }

    #[test]
    fn a_fault_is_named_by_its_field() {
        let registry = Registry::default().register(RewriteType);
        for (config, field) in [
            (json!({"hostname": "http://a"}), "hostname"),
            (json!({"path": {"regex": "(", "replaceRegexMatch": "/"}}), "path.regex"),
            (json!({"path": {"replaceFullPath": "/a/../b"}}), "path.replaceFullPath"),
            (json!({"path": {"replaceFullPath": "/a", "prefix": "/b"}}), "path"),
        ] {
            assert_eq!(registry.get("rewrite").unwrap().validate(&config).unwrap_err().field, field);
        }
    }
}
