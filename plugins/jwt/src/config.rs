//! The config of `jwt`.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::ConfigError;
use tidegate_plugin::config::{GoDuration, check_header_name, check_url};

use crate::claims::ClaimHeaders;
use crate::keys::KeySet;

const MAX_LEEWAY: Duration = Duration::from_secs(3600);

/// Admits the requests that carry a valid JSON Web Token, which must have an expiry. A request without one gets a 401,
/// and one whose token lacks a required claim a 403.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The token's `iss`.
    pub issuer: String,
    /// The token's `aud` must have one of these. With none, the issuer's tokens for any other app are admitted too.
    #[serde(default)]
    pub audiences: Vec<String>,
    /// The URL of the issuer's keys. They are fetched again for a token with an unknown key, at most every 5 s. With
    /// neither this nor `jwks`, the URL is taken from the issuer's discovery document.
    pub jwks_uri: Option<String>,
    /// The keys themselves, as JSON text.
    pub jwks: Option<String>,
    /// How long fetched keys are used before they are fetched again. If that fails, they stay in use.
    #[serde(default = "default_cache_duration")]
    pub cache_duration: GoDuration,
    /// By how much the issuer's clock may differ from the gateway's, up to 1h.
    #[serde(default = "default_leeway")]
    pub leeway: GoDuration,
    /// The claims that a token must have, each with the values of which it needs one. An empty list takes any value.
    /// A name may be a path, such as `realm_access.roles`.
    #[serde(default)]
    pub required_claims: BTreeMap<String, Vec<String>>,
    /// The header in which the app gets each claim, such as `sub: X-User`. The app never gets these from a client.
    #[serde(default)]
    pub claim_headers: BTreeMap<String, String>,
    /// The header that carries the token, with or without `Bearer` before it.
    #[serde(default = "default_header")]
    pub header: String,
    /// A cookie that may carry it too.
    pub cookie: Option<String>,
    /// A query parameter that may carry it too.
    pub query_parameter: Option<String>,
    /// Whether the app gets the header with the token.
    #[serde(default = "default_forward_token")]
    pub forward_token: bool,
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        if self.issuer.is_empty() {
            return Err(ConfigError::new("issuer", "it is empty", "use the iss of the tokens"));
        }
        match (&self.jwks_uri, &self.jwks) {
            (Some(_), Some(_)) => {
                return Err(ConfigError::new("jwks", "it cannot be used with jwksUri", "remove one of them"));
            }
            (Some(url), None) => check_fixed_url("jwksUri", url)?,
            (None, Some(_)) => {
                self.inline_keys()?;
            }
            (None, None) => check_fixed_url("issuer", &self.issuer).map_err(|_| {
                ConfigError::new(
                    "issuer",
                    "it is not a URL, so its keys cannot be discovered",
                    "add jwksUri or jwks",
                )
            })?,
        }
        if self.leeway.0 > MAX_LEEWAY {
            return Err(ConfigError::new("leeway", "it is too long", "use at most 1h"));
        }
        check_header_name("header", &self.header)?;
        ClaimHeaders::new(&self.claim_headers).map(drop)
    }

    pub(crate) fn inline_keys(&self) -> Result<Option<KeySet>, ConfigError> {
        let parsed = self.jwks.as_ref().map(|json| KeySet::parse(json.as_bytes())).transpose();
        parsed.map_err(|cause| ConfigError::new("jwks", cause, "paste the issuer's key set, as one string"))
    }
}

/// Passes an HTTP or HTTPS URL that has no variables.
pub fn check_fixed_url(field: &str, url: &str) -> Result<(), ConfigError> {
    if url.contains('$') {
        return Err(ConfigError::new(
            field,
            "it cannot have variables",
            "write the URL out, with %24 for a $",
        ));
    }
    check_url(field, url)
}

fn default_cache_duration() -> GoDuration {
    GoDuration(Duration::from_secs(600))
}

fn default_leeway() -> GoDuration {
    GoDuration(Duration::from_secs(30))
}

fn default_header() -> String {
    "Authorization".into()
}

fn default_forward_token() -> bool {
    true
}
