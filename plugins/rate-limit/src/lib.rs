//! The `rate-limit` plugin, which limits the rate of each client's requests.

mod buckets;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::{GoDuration, IpRange};
use tidegate_plugin::{
    BuildContext, ConfigError, Context, HeadUse, Phase, Plugin, PluginType, Refusal, RequestHeader,
    RequestState,
};

pub use buckets::Buckets;

/// What a client over its limit gets, unless the config has another status. The status is ingress-nginx's.
pub const RATE_LIMITED: Refusal =
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "RateLimited", "You are asking too often.");

/// Limits the rate of requests from each client address. Each gateway counts for itself, and all the routes that
/// name one Plugin share its count.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// How many requests a client may send in each period.
    pub requests: u32,
    /// The period, such as `1m`.
    #[serde(default = "default_period")]
    pub period: GoDuration,
    /// How many requests a client may be ahead of that rate. By default it may send all of a period's at once.
    pub burst: Option<u32>,
    /// The addresses and CIDR ranges that are not limited.
    #[serde(default)]
    pub exempt: Vec<IpRange>,
    /// The status that a client over the limit gets: 429 or 503.
    #[serde(default = "default_status_code")]
    pub status_code: u16,
}

/// The plugin type `rate-limit`.
#[derive(Default)]
#[non_exhaustive]
pub struct RateLimitType {
    /// The buckets outlive every rule, so that editing a route does not reset its clients' counts.
    buckets: OnceLock<Arc<Buckets>>,
}

struct RateLimit {
    buckets: Arc<Buckets>,
    limit: tidegate_proto::RateLimit,
    status: StatusCode,
}

impl PluginType for RateLimitType {
    const NAME: &str = "rate-limit";
    const PHASE: Phase = Phase::ClientCheck;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        config.status()?;
        if config.interval()?.is_zero() {
            let fix = "use a longer one, such as 1s";
            return Err(ConfigError::new("period", "it is too short to limit anything", fix));
        }
        Ok(())
    }

    fn runs_on_tcp(&self) -> bool {
        true
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let limit = tidegate_proto::RateLimit {
            // The zone is never taken from the config, or one tenant could fill another's buckets.
            zone: context.id().into(),
            interval: config.interval()?,
            burst: config.burst.unwrap_or(config.requests.saturating_sub(1)),
            exempt: config.exempt.iter().map(|range| range.0).collect(),
        };
        let buckets = self.buckets.get_or_init(Arc::default).clone();
        Ok(Box::new(RateLimit { buckets, limit, status: config.status()? }))
    }
}

impl RateLimit {
    fn admit(&self, client: Option<IpAddr>) -> Result<(), Refusal> {
        if self.buckets.admit(&self.limit, client) {
            return Ok(());
        }
        Err(Refusal { status: self.status, retry_after: Some(self.limit.interval), ..RATE_LIMITED })
    }
}

impl Plugin for RateLimit {
    fn on_request(&self, _request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        self.admit(context.origin.client)
    }

    fn on_connection(&self, state: &mut RequestState) -> Result<(), Refusal> {
        self.admit(state.context.origin.client)
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::none()
    }
}

impl Config {
    fn interval(&self) -> Result<Duration, ConfigError> {
        let fix = "use 1 or more; to refuse everyone, use the type deny-all";
        self.period.0.checked_div(self.requests).ok_or_else(|| ConfigError::new("requests", "it is 0", fix))
    }

    fn status(&self) -> Result<StatusCode, ConfigError> {
        match self.status_code {
            429 => Ok(StatusCode::TOO_MANY_REQUESTS),
            503 => Ok(StatusCode::SERVICE_UNAVAILABLE),
            other => {
                let cause = format!("{other} does not tell a client to try again later");
                Err(ConfigError::new("statusCode", cause, "use 429 or 503"))
            }
        }
    }
}

fn default_period() -> GoDuration {
    GoDuration(Duration::from_secs(1))
}

fn default_status_code() -> u16 {
    429
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidegate_plugin::{Registry, Services};

    use super::*;

    #[test]
    fn rules_share_a_count_only_if_they_have_the_same_plugin() {
        let (registry, config) =
            (Registry::default().register(RateLimitType::default()), json!({"requests": 3, "period": "1h"}));
        let request = RequestHeader::build("GET", b"/", None).unwrap();
        let send = |id| {
            let plugin = registry.build_standalone("rate-limit", id, &config, &Services::default()).unwrap();
            plugin.on_request(&request, &mut Context::default()).err().map(|refusal| refusal.status.as_u16())
        };
        assert_eq!(["a/x", "a/x", "a/x", "a/x", "b/x"].map(send), [None, None, None, Some(429), None]);
    }

    #[test]
    fn a_config_that_cannot_limit_or_that_names_a_zone_is_refused() {
        let registry = Registry::default().register(RateLimitType::default());
        for (config, field) in [
            (json!({"requests": 0}), "requests"),
            (json!({"requests": 1, "period": "0"}), "period"),
            (json!({"requests": 1, "statusCode": 200}), "statusCode"),
            (json!({"requests": 1, "zone": "other"}), "zone"),
        ] {
            assert_eq!(registry.get("rate-limit").unwrap().validate(&config).unwrap_err().field, field);
        }
    }
}
