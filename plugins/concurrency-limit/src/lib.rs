//! The `concurrency-limit` plugin, which limits how many requests each client has at once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::IpRange;
use tidegate_plugin::{
    BuildContext, ConfigError, Decision, HeadUse, Phase, Plugin, PluginType, Refusal, RequestHeader,
    RequestState, StatusCode, WeakCache,
};

/// The status is ingress-nginx's.
const LIMITED: Refusal = Refusal::new(
    StatusCode::SERVICE_UNAVAILABLE,
    "ConcurrencyLimited",
    "You have too many requests at once.",
);

/// Limits how many requests each client address has at once, and answers further ones with 503. A WebSocket counts for
/// as long as it is open. Each gateway counts for itself, and all the routes that name one Plugin share its count.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// How many requests a client may have.
    pub requests: u32,
    /// The addresses and CIDR ranges that are not limited.
    #[serde(default)]
    pub exempt: Vec<IpRange>,
}

/// The plugin type `concurrency-limit`.
#[derive(Default)]
#[non_exhaustive]
pub struct ConcurrencyLimitType {
    /// By the plugin's identity.
    counts: WeakCache<String, Counts>,
}

/// How many requests each client has. One that has none has no entry.
type Counts = Mutex<HashMap<Option<IpAddr>, u32>>;

struct ConcurrencyLimit {
    config: Config,
    counts: Arc<Counts>,
}

/// Counts one request until it is dropped, with the request's state.
struct Permit {
    counts: Arc<Counts>,
    client: Option<IpAddr>,
}

#[derive(Clone, Default)]
struct Permits(Vec<Arc<Permit>>);

impl PluginType for ConcurrencyLimitType {
    const NAME: &str = "concurrency-limit";
    const PHASE: Phase = Phase::ClientCheck;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if config.requests == 0 {
            let fix = "use 1 or more; to refuse everyone, use the type deny-all";
            return Err(ConfigError::new("requests", "it is 0", fix));
        }
        Ok(())
    }

    fn runs_on_tcp(&self) -> bool {
        true
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(ConcurrencyLimit {
            config,
            counts: self.counts.get_or_build(context.id().into(), Counts::default),
        }))
    }
}

impl Plugin for ConcurrencyLimit {
    fn decide(&self, _request: &RequestHeader, state: &mut RequestState) -> Decision {
        self.on_connection(state).map_or_else(Decision::Refuse, |()| Decision::Continue)
    }

    fn on_connection(&self, state: &mut RequestState) -> Result<(), Refusal> {
        let client = state.context.origin.client;
        if client.is_some_and(|client| self.config.exempt.iter().any(|range| range.0.contains(&client))) {
            return Ok(());
        }
        match self.counts.lock().entry(client).or_default() {
            count if *count >= self.config.requests => return Err(LIMITED),
            count => *count += 1,
        }
        let permit = Arc::new(Permit { counts: self.counts.clone(), client });
        state.extensions.get_or_insert_default::<Permits>().0.push(permit);
        Ok(())
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::none()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.counts.lock().entry(self.client) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidegate_plugin::{Origin, Registry, Services};

    use super::*;

    #[test]
    fn a_request_counts_for_its_client_until_its_state_is_dropped() {
        let registry = Registry::default().register(ConcurrencyLimitType::default());
        let config = json!({"requests": 1, "exempt": ["10.0.0.9"]});
        let plugin =
            registry.build_standalone("concurrency-limit", "id", &config, &Services::default()).unwrap();
        let admit = |client: &str| {
            let mut state = RequestState::new(Origin { client: client.parse().ok(), ..Origin::default() });
            let decision = plugin.decide(&RequestHeader::build("GET", b"/", None).unwrap(), &mut state);
            matches!(decision, Decision::Continue).then_some(state)
        };
        let running = ["10.0.0.1", "10.0.0.1", "10.0.0.2", "10.0.0.9", "10.0.0.9"].map(admit);
        assert_eq!(running.each_ref().map(Option::is_some), [true, false, true, true, true]);
        drop(running);
        assert!(admit("10.0.0.1").is_some());
    }
}
