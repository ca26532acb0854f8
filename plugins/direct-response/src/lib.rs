//! The `direct-response` plugin, which answers in the app's place.

use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::{
    BuildContext, ConfigError, Decision, HeadUse, Phase, Plugin, PluginType, Refusal, Reply, RequestHeader,
    RequestState, StatusCode,
};

const REASON: &str = "DirectResponse";

/// Answers every request with the same response, which wakes nothing.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The status, from 200 to 599.
    pub status_code: u16,
    /// The body. Without one, an error gets the gateway's usual page.
    pub body: Option<String>,
    /// The body's `Content-Type`.
    #[serde(default = "default_content_type")]
    pub content_type: String,
}

/// The plugin type `direct-response`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct DirectResponseType;

enum DirectResponse {
    Error(Refusal),
    Other(Reply),
}

impl PluginType for DirectResponseType {
    const NAME: &str = "direct-response";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        DirectResponse::new(config).map(drop)
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(DirectResponse::new(&config)?))
    }
}

impl DirectResponse {
    fn new(config: &Config) -> Result<Self, ConfigError> {
        let status = StatusCode::from_u16(config.status_code)
            .ok()
            .filter(|_| (200..600).contains(&config.status_code));
        let status =
            status.ok_or_else(|| ConfigError::new("statusCode", "it is not a status", "use 200 to 599"))?;
        let content_type = (config.content_type.parse()).map_err(|_| {
            ConfigError::new("contentType", "it has a control character", "use one line of text")
        })?;
        Ok(match &config.body {
            Some(body) => Self::Other(
                Reply::new(status, REASON).with_header(CONTENT_TYPE, content_type).with_body(body.clone()),
            ),
            None if status.as_u16() >= 400 => {
                Self::Error(Refusal::new(status, REASON, "Nothing is served at this address."))
            }
            None => Self::Other(Reply::new(status, REASON)),
        })
    }
}

impl Plugin for DirectResponse {
    fn decide(&self, _request: &RequestHeader, _state: &mut RequestState) -> Decision {
        match self {
            Self::Error(refusal) => Decision::Refuse(refusal.clone()),
            Self::Other(reply) => Decision::Reply(reply.clone()),
        }
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::none()
    }
}

fn default_content_type() -> String {
    "text/plain; charset=utf-8".into()
}
