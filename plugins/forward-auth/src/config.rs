//! The config of `forward-auth`.

use http::{HeaderName, Method};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::ConfigError;
use tidegate_plugin::config::{check_header_name, check_url, check_variables};

/// Sends the head of each request to an auth server first. A 2xx admits the request, a 401 or 403 refuses it, and
/// any other outcome gives a 500. An auth server that Tidegate scales is woken.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The auth server's URL. It may have variables, such as `$request_uri`.
    pub url: String,
    /// The method of the requests to the auth server.
    #[serde(default = "default_method")]
    pub method: String,
    /// The URL or path to which a client is redirected after a 401. It may have variables. Unless it has the query
    /// parameter `rd`, the request's own URL is added under that name.
    pub sign_in_url: Option<String>,
    /// The headers of the auth server's response that the app gets. A client can never send these itself.
    #[serde(default)]
    pub allowed_response_headers: Vec<String>,
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        check_url("url", &self.url)?;
        match &self.sign_in_url {
            Some(path) if path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic()) => {
                check_variables("signInUrl", path)?;
            }
            Some(url) => check_url("signInUrl", url)?,
            None => {}
        }
        self.parsed_method()?;
        self.identity_headers()?;
        Ok(())
    }

    pub(crate) fn parsed_method(&self) -> Result<Method, ConfigError> {
        let cause = || format!("{:?} is not a method", self.method);
        self.method.parse().map_err(|_| ConfigError::new("method", cause(), "use one such as GET"))
    }

    pub(crate) fn identity_headers(&self) -> Result<Vec<HeaderName>, ConfigError> {
        let names = self.allowed_response_headers.iter().enumerate();
        names
            .map(|(index, name)| check_header_name(&format!("allowedResponseHeaders[{index}]"), name))
            .collect()
    }
}

fn default_method() -> String {
    "GET".into()
}
