//! The config of `forward-auth`.

use std::collections::BTreeMap;

use http::{HeaderValue, Method};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::{BackendRef, check_header_name, check_url, check_variables};
use tidegate_plugin::{ConfigError, path};

/// Sends the head of each request to an auth server first, and wakes that server if Tidegate scales it. With `url`, it
/// asks as nginx does: a 2xx admits the request, a 401 or 403 refuses it, and any other outcome gives a 500. With
/// `backendRef`, it asks as Envoy does: a 200 admits the request, and the client gets any other response.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The auth server's URL. It may have variables, such as `$request_uri`.
    #[serde(default)]
    pub url: String,
    /// The auth server's Service, in place of `url`. It gets the request's own method, host and path.
    pub backend_ref: Option<BackendRef>,
    /// What is put in front of that path.
    #[serde(default)]
    pub path_prefix: String,
    /// The method of the requests to `url`. It may be `$request_method`.
    #[serde(default = "default_method")]
    pub method: String,
    /// The URL or path to which a client is redirected after a 401. It may have variables. Unless it has the query
    /// parameter `signInParameter`, the request's own URL is added under that name.
    pub sign_in_url: Option<String>,
    /// The name of that parameter.
    #[serde(default = "default_sign_in_parameter")]
    pub sign_in_parameter: String,
    /// Whether the client gets each response from `url` that is no 2xx, as with `backendRef`. Use it for a server that
    /// itself redirects to its sign-in page.
    #[serde(default)]
    pub relay_responses: bool,
    /// The client's headers that the auth server gets beside `Authorization`. By default it gets all.
    pub allowed_request_headers: Option<Vec<String>>,
    /// Further headers for the auth server, by name. A value may have variables, and an empty one removes the header.
    #[serde(default)]
    pub request_headers: BTreeMap<String, String>,
    /// The headers of the auth server's response that the app gets. The app never gets these from a client. `*` adds
    /// all that do not describe that response itself.
    #[serde(default)]
    pub allowed_response_headers: Vec<String>,
    /// The same under other names: each key is the app's name for the header that its value names.
    #[serde(default)]
    pub renamed_response_headers: BTreeMap<String, String>,
    /// Whether the cookies that the auth server sets while it admits a request reach the client even if the app
    /// answers with an error.
    #[serde(default = "default_always_set_cookie")]
    pub always_set_cookie: bool,
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        match &self.backend_ref {
            Some(_) if !self.url.is_empty() => {
                return Err(ConfigError::new(
                    "backendRef",
                    "it cannot be used with url",
                    "remove one of them",
                ));
            }
            Some(backend) => backend.validate("backendRef")?,
            None if self.url.is_empty() => {
                return Err(ConfigError::new("url", "it is required", "add it, or backendRef"));
            }
            None => check_url("url", &self.url)?,
        }
        self.validate_path_prefix()?;
        match &self.sign_in_url {
            Some(path) if path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic()) => {
                check_variables("signInUrl", path)?;
            }
            Some(url) => check_url("signInUrl", url)?,
            None => {}
        }
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if self.sign_in_parameter.is_empty() || !self.sign_in_parameter.bytes().all(is_name_byte) {
            return Err(ConfigError::new("signInParameter", "it is not one word", "use one such as rd"));
        }
        self.parsed_method()?;
        self.validate_headers()
    }

    fn validate_path_prefix(&self) -> Result<(), ConfigError> {
        let prefix = &self.path_prefix;
        let is_encoded = prefix.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
        let is_path = prefix.starts_with('/') && is_encoded && path::resolve(prefix) == Ok(None);
        if prefix.is_empty() || is_path && self.backend_ref.is_some() {
            return Ok(());
        }
        Err(ConfigError::new(
            "pathPrefix",
            "it is not a path of backendRef",
            "use one such as /check, beside backendRef",
        ))
    }

    fn validate_headers(&self) -> Result<(), ConfigError> {
        let asked = self.allowed_request_headers.as_deref().unwrap_or_default();
        for (list, names) in
            [("allowedRequestHeaders", asked), ("allowedResponseHeaders", &self.allowed_response_headers)]
        {
            for (index, name) in names.iter().enumerate() {
                check_header_name(&format!("{list}[{index}]"), name)?;
            }
        }
        for (name, source) in &self.renamed_response_headers {
            let field = format!("renamedResponseHeaders.{name}");
            check_header_name(&field, name).and(check_header_name(&field, source))?;
        }
        for (name, value) in &self.request_headers {
            let field = format!("requestHeaders.{name}");
            check_header_name(&field, name).and(check_variables(&field, value))?;
            if HeaderValue::try_from(value).is_err() {
                return Err(ConfigError::new(field, "it has a control character", "use one line of text"));
            }
        }
        Ok(())
    }

    /// `None` stands for the request's own method.
    pub(crate) fn parsed_method(&self) -> Result<Option<Method>, ConfigError> {
        if self.method == "$request_method" {
            return Ok(None);
        }
        let cause = || format!("{:?} is not a method", self.method);
        self.method.parse().map(Some).map_err(|_| ConfigError::new("method", cause(), "use one such as GET"))
    }
}

fn default_method() -> String {
    "GET".into()
}

fn default_sign_in_parameter() -> String {
    "rd".into()
}

fn default_always_set_cookie() -> bool {
    true
}
