//! The plugin type `read-only`: its config, its validation, its factory and its hook.

use http::StatusCode;
use prometheus::IntCounter;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::{
    BuildContext, ConfigError, Context, Phase, Plugin, PluginType, Refusal, RequestHeader,
};

const READ_ONLY: Refusal = Refusal::new(StatusCode::FORBIDDEN, "ReadOnly", "The app takes no changes now.");

pub struct ReadOnlyType;

/// Refuses the requests that could change something, such as POST and DELETE.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The paths that take every method all the same, such as `/login`.
    #[serde(default)]
    except_paths: Vec<String>,
}

struct ReadOnly {
    except_paths: Vec<String>,
    refused: IntCounter,
}

impl PluginType for ReadOnlyType {
    const NAME: &str = "read-only";
    const PHASE: Phase = Phase::ClientCheck;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        match config.except_paths.iter().position(|path| !path.starts_with('/')) {
            Some(index) => {
                Err(ConfigError::new(format!("exceptPaths[{index}]"), "it is no path", "start it with /"))
            }
            None => Ok(()),
        }
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let refused =
            context.services().counter("read_only_refusals_total", "Refused changes.", &["plugin"])?;
        Ok(Box::new(ReadOnly {
            except_paths: config.except_paths,
            refused: refused.with_label_values(&[context.id()]),
        }))
    }
}

impl Plugin for ReadOnly {
    fn on_request(&self, request: &RequestHeader, _: &mut Context) -> Result<(), Refusal> {
        if request.method.is_safe() || self.except_paths.iter().any(|path| path == request.uri.path()) {
            return Ok(());
        }
        self.refused.inc();
        Err(READ_ONLY)
    }
}
