//! The `source-ranges` plugin, which admits requests by the client's address.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::IpRange;
use tidegate_plugin::{
    BuildContext, ConfigError, Context, HeadUse, Phase, Plugin, PluginType, Refusal, RequestHeader,
    RequestState,
};
use tidegate_proto::Sources;

/// Admits requests by the client's address, and answers the others with 403. Behind a load balancer, list it in the
/// setting `trusted-proxies`, or else its address counts as the client's.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The addresses and CIDR ranges that are admitted. If there are none, everyone who is not denied is admitted.
    #[serde(default)]
    pub allow: Vec<IpRange>,
    /// The addresses and CIDR ranges that are refused, even if `allow` has them.
    #[serde(default)]
    pub deny: Vec<IpRange>,
    /// Rules that are tried first, in order. The first that has the client decides.
    #[serde(default)]
    pub rules: Vec<SourceRule>,
}

/// What happens to the clients of one range.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SourceRule {
    /// An address or a CIDR range.
    pub range: IpRange,
    /// Whether its clients are admitted.
    pub allow: bool,
}

struct OrderedRules {
    rules: Vec<SourceRule>,
    otherwise: SourceRanges,
}

/// The plugin type `source-ranges`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct SourceRangesType;

/// Refuses by the client's address. A client whose address is unknown is refused.
#[derive(Debug)]
pub struct SourceRanges(pub Sources);

impl PluginType for SourceRangesType {
    const NAME: &str = "source-ranges";
    const PHASE: Phase = Phase::ClientCheck;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if config.allow.is_empty() && config.deny.is_empty() && config.rules.is_empty() {
            let fix = "list ranges under allow or deny; to refuse everyone, use the type deny-all";
            return Err(ConfigError::new("allow", "with no ranges, everyone would be admitted", fix));
        }
        Ok(())
    }

    fn runs_on_tcp(&self) -> bool {
        true
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let networks = |ranges: &[IpRange]| ranges.iter().map(|range| range.0).collect();
        let otherwise =
            SourceRanges(Sources { allow: networks(&config.allow), deny: networks(&config.deny) });
        Ok(Box::new(OrderedRules { rules: config.rules, otherwise }))
    }
}

impl OrderedRules {
    fn admit(&self, client: Option<IpAddr>) -> Result<(), Refusal> {
        let address = client.ok_or(Refusal::FORBIDDEN)?;
        match self.rules.iter().find(|rule| rule.range.0.contains(&address)) {
            Some(rule) if rule.allow => Ok(()),
            Some(_) => Err(Refusal::FORBIDDEN),
            None => self.otherwise.admit(client),
        }
    }
}

impl Plugin for OrderedRules {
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

impl SourceRanges {
    fn admit(&self, client: Option<IpAddr>) -> Result<(), Refusal> {
        let Sources { allow, deny } = &self.0;
        let is_admitted = client.is_some_and(|client| {
            (allow.is_empty() || allow.iter().any(|range| range.contains(&client)))
                && !deny.iter().any(|range| range.contains(&client))
        });
        if is_admitted { Ok(()) } else { Err(Refusal::FORBIDDEN) }
    }
}

impl Plugin for SourceRanges {
    fn on_request(&self, _request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        self.admit(context.origin.client)
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::none()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tidegate_plugin::{BuildError, Registry, Services};

    use super::*;

    fn build(config: Value) -> Result<Box<dyn Plugin>, BuildError> {
        let registry = Registry::default().register(SourceRangesType);
        registry.build_standalone("source-ranges", "id", &config, &Services::default())
    }

    #[test]
    fn deny_wins_over_allow_and_an_unknown_client_is_refused() {
        let plugin = build(json!({"allow": ["10.0.0.0/8"], "deny": ["10.0.0.7"]})).unwrap();
        let request = RequestHeader::build("GET", b"/", None).unwrap();
        for (client, is_admitted) in
            [("10.1.1.1", true), ("10.0.0.7", false), ("192.0.2.1", false), ("", false)]
        {
            let mut context = Context::default();
            context.origin.client = client.parse().ok();
            assert_eq!(plugin.on_request(&request, &mut context).is_ok(), is_admitted, "{client}");
        }
    }

    #[test]
    fn a_bad_range_and_an_empty_config_are_refused() {
        let error = build(json!({"allow": ["10.0.0.0/8", "10.0.0.0/33"]})).err().unwrap().to_string();
        assert_eq!(
            error,
            r#"allow[1]: invalid value: "10.0.0.0/33"; use an address, or a range such as 10.0.0.0/8"#
        );
        assert!(build(json!({"allow": []})).is_err());
    }
}
