//! The `body-limit` plugin, which limits the size of a request's body.

use http::header::CONTENT_LENGTH;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::ByteSize;
use tidegate_plugin::{
    BuildContext, ConfigError, Context, HeadUse, Phase, Plugin, PluginType, Refusal, RequestHeader,
};

/// Answers a request whose body is too large with 413. If `Content-Length` says so, no app is woken.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The largest body that is accepted, such as `10Mi`. With 0, no body is.
    pub max_size: ByteSize,
}

/// The plugin type `body-limit`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct BodyLimitType;

/// Refuses a body whose `Content-Length` is over this many bytes. The proxy counts other bodies as they pass.
#[derive(Debug)]
pub struct BodyLimit(pub u64);

impl PluginType for BodyLimitType {
    const NAME: &str = "body-limit";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(BodyLimit(config.max_size.0)))
    }
}

impl Plugin for BodyLimit {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        context.body_limit = Some(context.body_limit.map_or(self.0, |other| other.min(self.0)));
        let length =
            request.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if length.is_some_and(|length| length > self.0) { Err(Refusal::BODY_TOO_LARGE) } else { Ok(()) }
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidegate_plugin::{Registry, Services};

    use super::*;

    #[test]
    fn a_declared_length_is_checked_and_the_lowest_limit_is_kept() {
        let registry = Registry::default().register(BodyLimitType);
        let plugin =
            registry.build_standalone("body-limit", "id", &json!({"maxSize": "1Ki"}), &Services::default());
        let (plugin, mut context) = (plugin.unwrap(), Context::default());
        let mut request = RequestHeader::build("POST", b"/", None).unwrap();
        for (length, expected) in [(1025, Err(Refusal::BODY_TOO_LARGE)), (1024, Ok(()))] {
            request.insert_header(CONTENT_LENGTH, length).unwrap();
            assert_eq!(plugin.on_request(&request, &mut context), expected);
        }
        BodyLimit(4096).on_request(&request, &mut context).unwrap();
        assert_eq!(context.body_limit, Some(1024));
    }
}
