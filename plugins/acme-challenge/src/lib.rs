//! The `acme-challenge` plugin, which answers HTTP-01 challenges.
//!
//! The answer is the token in the path followed by the account's thumbprint, so any gateway can give it without knowing
//! of the order. It is of no use to anyone who lacks the account's key.

use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::{
    BuildContext, ConfigError, Decision, HeadUse, HeaderValue, Phase, Plugin, PluginType, Reply,
    RequestHeader, RequestState, StatusCode,
};

const PATH_PREFIX: &str = "/.well-known/acme-challenge/";

/// Answers ACME's HTTP-01 challenges for one account. Tidegate itself puts it on the hosts that it orders
/// certificates for.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The thumbprint of the account's key.
    pub thumbprint: String,
}

/// The plugin type `acme-challenge`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct AcmeChallengeType;

impl PluginType for AcmeChallengeType {
    const NAME: &str = "acme-challenge";
    const PHASE: Phase = Phase::Redirect;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if is_base64url(&config.thumbprint) {
            return Ok(());
        }
        Err(ConfigError::new("thumbprint", "it is not base64url", "copy it from the ACME client"))
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(config))
    }
}

impl Plugin for Config {
    fn decide(&self, request: &RequestHeader, _state: &mut RequestState) -> Decision {
        let Some(token) = request.uri.path().strip_prefix(PATH_PREFIX).filter(|token| is_base64url(token))
        else {
            return Decision::Continue;
        };
        Decision::Reply(
            Reply::new(StatusCode::OK, "AcmeChallenge")
                .with_header(CONTENT_TYPE, HeaderValue::from_static("text/plain"))
                .with_header(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"))
                .with_body(format!("{token}.{}", self.thumbprint)),
        )
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::none()
    }
}

fn is_base64url(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}
