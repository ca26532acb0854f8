//! The config of `redirect`, with the names of Gateway API's RequestRedirect filter.

use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::ConfigError;
use tidegate_plugin::config::{check_hostname, check_url, check_variables};
use tidegate_url_rewrite::PathModifier;

/// Redirects requests, which wakes nothing. Use `requireHttps`, or `location`, or any of `scheme`, `hostname`,
/// `port` and `path`; what those leave out is as in the request.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// Redirects only the requests that came without TLS, to the same URL with it. ACME challenges pass.
    #[serde(default)]
    pub require_https: bool,
    /// The whole new URL or path. It may have variables, such as `$request_uri`.
    pub location: Option<String>,
    /// `http` or `https`. It brings its default port, unless `port` is set.
    pub scheme: Option<String>,
    /// The new host.
    pub hostname: Option<String>,
    /// The new port.
    pub port: Option<u16>,
    /// The change to the path. A request that it does not match is not redirected.
    pub path: Option<PathModifier>,
    /// 300, 301, 302, 303, 307 or 308. The default is 308 with `requireHttps`, and 302 otherwise.
    pub status_code: Option<u16>,
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let has_parts =
            self.scheme.is_some() || self.hostname.is_some() || self.port.is_some() || self.path.is_some();
        let fix = "use requireHttps, or location, or any of scheme, hostname, port and path";
        match [self.require_https, self.location.is_some(), has_parts]
            .into_iter()
            .filter(|&is_set| is_set)
            .count()
        {
            0 => return Err(ConfigError::new("", "it would redirect each request to itself", fix)),
            1 => {}
            _ => return Err(ConfigError::new("", "it names the new URL in more than one way", fix)),
        }
        if let Some(code) = self.status_code.filter(|code| !matches!(code, 300..=303 | 307 | 308)) {
            let cause = format!("{code} is not a redirect");
            return Err(ConfigError::new("statusCode", cause, "use 301, 302, 303, 307 or 308"));
        }
        if let Some(scheme) = self.scheme.as_deref().filter(|scheme| !matches!(*scheme, "http" | "https")) {
            return Err(ConfigError::new(
                "scheme",
                format!("{scheme:?} is not supported"),
                "use http or https",
            ));
        }
        if self.port == Some(0) {
            return Err(ConfigError::new("port", "it is 0", "use one from 1 to 65535"));
        }
        if let Some(hostname) = &self.hostname {
            check_hostname("hostname", hostname)?;
        }
        if let Some(path) = &self.path {
            path.validate()?;
        }
        match &self.location {
            Some(path) if path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic()) => {
                check_variables("location", path)
            }
            Some(url) => check_url("location", url),
            None => Ok(()),
        }
    }
}
