//! The `api-key` plugin, which admits the requests that carry a key from a Secret.

use std::collections::HashMap;

use http::header::AUTHORIZATION;
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tidegate_plugin::config::{SecretKeyRef, check_header_name};
use tidegate_plugin::{
    BuildContext, ConfigError, Context, Decision, HeadUse, HeaderName, HeaderValue, Phase, Plugin,
    PluginType, Refusal, RequestHeader, RequestState, ReservedHeaders, StatusCode,
};

const NO_KEY: Refusal =
    Refusal::new(StatusCode::UNAUTHORIZED, "Unauthorized", "The request has no valid API key.");

/// Admits the requests that carry one of the keys in a Secret, and answers the others with 401.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// One entry for each client. Its value has one API key on each line, so that two are valid during a rotation.
    pub secret_refs: Vec<SecretKeyRef>,
    /// The header that carries the API key. In `Authorization`, it may follow `Bearer`.
    #[serde(default = "default_header")]
    pub header: String,
    /// A query parameter that may carry it too. The app sees the query as it is.
    pub query_parameter: Option<String>,
    /// The header in which the app is told the client: the `key` of its entry. The app never gets it from a client.
    pub client_header: Option<String>,
    /// Whether the app gets the header with the API key.
    #[serde(default)]
    pub forward_key: bool,
}

/// The plugin type `api-key`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ApiKeyType;

struct ApiKey {
    /// The client of each API key, by the key's digest. The time of a lookup then says nothing about any key.
    clients: HashMap<[u8; 32], HeaderValue>,
    header: HeaderName,
    query_parameter: Option<String>,
    client_header: Option<HeaderName>,
    kept_from_app: ReservedHeaders,
}

impl PluginType for ApiKeyType {
    const NAME: &str = "api-key";
    const PHASE: Phase = Phase::Authentication;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if config.secret_refs.is_empty() {
            return Err(ConfigError::new("secretRefs", "it is empty", "list a Secret's name and key"));
        }
        for (index, secret) in config.secret_refs.iter().enumerate() {
            secret.validate(&format!("secretRefs[{index}]"))?;
        }
        config.headers().map(drop)
    }

    fn secrets(&self, config: &Config) -> Vec<SecretKeyRef> {
        config.secret_refs.clone()
    }

    fn validate_secret(&self, _: &Config, secret: &SecretKeyRef, value: &str) -> Result<(), ConfigError> {
        if api_keys(value).next().is_some() {
            return Ok(());
        }
        let cause = format!("the key {} of Secret {} is empty", secret.key, secret.name);
        Err(ConfigError::new(
            "secretRefs",
            cause,
            "put an API key there, such as the output of openssl rand -hex 24",
        ))
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let mut clients = HashMap::new();
        for secret in &config.secret_refs {
            let Ok(client) = HeaderValue::try_from(&secret.key) else { continue };
            clients.extend(
                api_keys(context.secret(secret)?.text())
                    .map(|key| (Sha256::digest(key).into(), client.clone())),
            );
        }
        let (header, client_header) = config.headers()?;
        let kept_from_app =
            client_header.iter().chain((!config.forward_key).then_some(&header)).cloned().collect();
        Ok(Box::new(ApiKey {
            clients,
            header,
            query_parameter: config.query_parameter,
            client_header,
            kept_from_app,
        }))
    }
}

impl Plugin for ApiKey {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        let Some(client) = self.offered_digest(request).and_then(|digest| self.clients.get(&digest)) else {
            return Decision::Refuse(NO_KEY);
        };
        state.set_user(client);
        if let Some(name) = &self.client_header {
            state.set_auth_headers(vec![(name.clone(), client.clone())]);
        }
        Decision::Continue
    }

    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        self.kept_from_app.remove_from(request);
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only().with_request_edits(None)
    }
}

impl ApiKey {
    fn offered_digest(&self, request: &RequestHeader) -> Option<[u8; 32]> {
        if let Some(value) = request.headers.get(&self.header) {
            let key = match value.as_bytes().split_at_checked("Bearer ".len()) {
                Some((scheme, key))
                    if self.header == AUTHORIZATION && scheme.eq_ignore_ascii_case(b"Bearer ") =>
                {
                    key
                }
                _ => value.as_bytes(),
            };
            return Some(Sha256::digest(key.trim_ascii()).into());
        }
        let parameter = self.query_parameter.as_deref()?;
        let (_, key) =
            form_urlencoded::parse(request.uri.query()?.as_bytes()).find(|(name, _)| name == parameter)?;
        Some(Sha256::digest(key.as_bytes()).into())
    }
}

impl Config {
    fn headers(&self) -> Result<(HeaderName, Option<HeaderName>), ConfigError> {
        let client_header = self.client_header.as_ref().map(|name| check_header_name("clientHeader", name));
        Ok((check_header_name("header", &self.header)?, client_header.transpose()?))
    }
}

fn api_keys(value: &str) -> impl Iterator<Item = &str> {
    value.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty())
}

fn default_header() -> String {
    "X-API-Key".into()
}
