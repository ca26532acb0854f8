//! The `deny-all` plugin, which closes a rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidegate_plugin::{
    BuildContext, ConfigError, Context, Phase, Plugin, PluginType, Refusal, RequestHeader, RequestState,
};
use tidegate_proto::Unusable;

/// Refuses every request. Tidegate itself puts it on a route that it cannot serve as written.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// What callers get as `Tidegate-Reason`.
    #[serde(default)]
    pub reason: Reason,
}

/// Why a rule is closed.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub enum Reason {
    /// A 503 that says that the route is closed.
    #[default]
    Blocked,
    /// A 503 that says that the route leads to no app.
    BackendMissing,
    /// A 500 that says that the route is not valid.
    InvalidRoute,
}

/// The plugin type `deny-all`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct DenyAllType;

/// Refuses every request.
#[derive(Debug)]
pub struct DenyAll(pub Unusable);

impl PluginType for DenyAllType {
    const NAME: &str = "deny-all";
    const PHASE: Phase = Phase::ClientCheck;
    type Config = Config;

    fn runs_on_tcp(&self) -> bool {
        true
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(DenyAll(match config.reason {
            Reason::Blocked => Unusable::Blocked,
            Reason::BackendMissing => Unusable::NoBackend,
            Reason::InvalidRoute => Unusable::Invalid,
        })))
    }
}

impl Plugin for DenyAll {
    fn on_request(&self, _request: &RequestHeader, _context: &mut Context) -> Result<(), Refusal> {
        Err(Refusal::unusable(self.0))
    }

    fn on_connection(&self, _state: &mut RequestState) -> Result<(), Refusal> {
        Err(Refusal::unusable(self.0))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidegate_plugin::{Registry, Services};

    use super::*;

    #[test]
    fn callers_get_the_configured_reason() {
        let (registry, request) =
            (Registry::default().register(DenyAllType), RequestHeader::build("GET", b"/", None).unwrap());
        for reason in ["Blocked", "BackendMissing", "InvalidRoute"] {
            let plugin =
                registry.build_standalone("deny-all", "id", &json!({"reason": reason}), &Services::default());
            assert_eq!(
                plugin.unwrap().on_request(&request, &mut Context::default()).unwrap_err().reason,
                reason
            );
        }
    }
}
