//! The config of `cors`, with the names of Gateway API's CORS filter.

use http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::ConfigError;
use tidegate_plugin::config::check_header_name;

/// Tells browsers which origins may call the app, in place of what the app says. Preflights are answered at the
/// gateway, so they need no credentials and wake nothing.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The origins that may call, such as `https://app.example.com` or `https://*.example.com`. `*` allows any.
    pub allow_origins: Vec<String>,
    /// The methods that they may use beside GET, HEAD and POST. `*` allows any.
    #[serde(default)]
    pub allow_methods: Vec<String>,
    /// The request headers that they may send. `*` allows any.
    #[serde(default)]
    pub allow_headers: Vec<String>,
    /// The response headers that they may read.
    #[serde(default)]
    pub expose_headers: Vec<String>,
    /// Whether they may send cookies and other credentials.
    #[serde(default)]
    pub allow_credentials: bool,
    /// For how many seconds a browser may cache the answer to a preflight.
    #[serde(default = "default_max_age")]
    pub max_age: u32,
    /// Whether an origin of `*` is answered with `*` even beside `allowCredentials`, so that browsers send no
    /// credentials. If false, the caller's origin is repeated, and any site can then call with its visitor's cookies.
    #[serde(default = "default_literal_wildcard")]
    pub literal_wildcard: bool,
    /// Whether a `*` inside an origin stands for one label, and not for any number.
    #[serde(default)]
    pub single_label_wildcard: bool,
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        for (index, origin) in self.allow_origins.iter().enumerate() {
            if !is_origin_pattern(origin) {
                let (field, cause) =
                    (format!("allowOrigins[{index}]"), format!("{origin:?} is not an origin"));
                return Err(ConfigError::new(
                    field,
                    cause,
                    "use one such as https://app.example.com, with no path",
                ));
            }
        }
        for (index, method) in self.allow_methods.iter().enumerate() {
            if method.parse::<Method>().is_err() {
                let (field, cause) =
                    (format!("allowMethods[{index}]"), format!("{method:?} is not a method"));
                return Err(ConfigError::new(field, cause, "list one method in each item, such as PUT"));
            }
        }
        for (list, names) in [("allowHeaders", &self.allow_headers), ("exposeHeaders", &self.expose_headers)]
        {
            for (index, name) in names.iter().enumerate() {
                check_header_name(&format!("{list}[{index}]"), name)?;
            }
        }
        Ok(())
    }
}

impl From<Config> for tidegate_proto::Cors {
    fn from(config: Config) -> Self {
        Self {
            origins: config.allow_origins,
            methods: config.allow_methods,
            headers: config.allow_headers,
            exposed: config.expose_headers,
            credentials: config.allow_credentials,
            max_age: config.max_age,
            literal_wildcard: config.literal_wildcard,
            single_label_wildcard: config.single_label_wildcard,
        }
    }
}

fn is_origin_pattern(text: &str) -> bool {
    let has_only_host =
        text.split_once("://").is_some_and(|(_, host)| !host.is_empty() && !host.contains('/'));
    let is_well_formed = text.bytes().all(|byte| byte.is_ascii_graphic()) && text.matches('*').count() <= 1;
    matches!(text, "*" | "null") || has_only_host && is_well_formed
}

fn default_max_age() -> u32 {
    5
}

fn default_literal_wildcard() -> bool {
    true
}
