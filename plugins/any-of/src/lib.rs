//! The `any-of` plugin, which admits a request that passes one of several access rules.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tidegate_plugin::chain::{self, LocalReply};
use tidegate_plugin::config::{BackendRef, SecretKeyRef};
use tidegate_plugin::{
    BodyFilter, BuildContext, BuildError, ConfigError, Context, Decision, Phase, Plugin, PluginSpec,
    PluginType, Refusal, Registration, Registry, RequestHeader, RequestState, ResponseHeader, SharedText,
    StatusCode, ValidConfig,
};

const MAX_ALTERNATIVES: usize = 8;

/// Admits a request that passes one of several access rules, such as a range of addresses or else a sign-in. They are
/// tried in order. If none passes, the client gets the last one's answer, unless that is a 403 and an earlier one asked
/// for credentials.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Up to 8 access rules.
    pub plugins: Vec<Alternative>,
}

/// One access rule.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Alternative {
    /// `api-key`, `basic-auth`, `client-certificate`, `forward-auth`, `jwt`, `oidc` or `source-ranges`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// That type's config.
    pub config: Map<String, Value>,
}

/// The plugin type `any-of`.
#[derive(Debug)]
#[non_exhaustive]
pub struct AnyOfType {
    alternatives: Registry,
}

struct AnyOf(Arc<[Box<dyn Plugin>]>);

impl AnyOfType {
    /// The alternatives may have the types of this registry.
    pub fn new(alternatives: Registry) -> Self {
        Self { alternatives }
    }

    /// Each alternative's type and its validated config.
    fn check(&self, config: &Config) -> Result<Vec<(&Registration, ValidConfig)>, ConfigError> {
        let mut all = Vec::new();
        for (index, Alternative { type_name, config }) in config.plugins.iter().enumerate() {
            let registration = self.registration(index, type_name)?;
            let valid =
                registration.validate(&config.clone().into()).map_err(|error| within(index, error))?;
            all.push((registration, valid));
        }
        Ok(all)
    }

    fn registration(&self, index: usize, type_name: &str) -> Result<&Registration, ConfigError> {
        self.alternatives.get(type_name).map_err(|unknown| {
            ConfigError::new(
                format!("plugins[{index}].type"),
                format!("{type_name:?} cannot be used here"),
                unknown.fix,
            )
        })
    }
}

impl PluginType for AnyOfType {
    const NAME: &str = "any-of";
    const PHASE: Phase = Phase::Authentication;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if !(1..=MAX_ALTERNATIVES).contains(&config.plugins.len()) {
            let fix = format!("list from 1 to {MAX_ALTERNATIVES}");
            return Err(ConfigError::new("plugins", "there are none, or too many", fix));
        }
        self.check(config).map(drop)
    }

    fn secrets(&self, config: &Config) -> Vec<SecretKeyRef> {
        self.check(config).unwrap_or_default().into_iter().flat_map(|(_, valid)| valid.secrets).collect()
    }

    fn validate_secret(
        &self,
        config: &Config,
        secret: &SecretKeyRef,
        value: &str,
    ) -> Result<(), ConfigError> {
        for (index, (registration, valid)) in self.check(config)?.into_iter().enumerate() {
            if valid.secrets.contains(secret) {
                registration
                    .validate_secret(&valid.spec.config, secret, value)
                    .map_err(|error| within(index, error))?;
            }
        }
        Ok(())
    }

    fn backends(&self, config: &Config) -> Vec<BackendRef> {
        self.check(config).unwrap_or_default().into_iter().flat_map(|(_, valid)| valid.backends).collect()
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let mut plugins = Vec::new();
        for (index, Alternative { type_name, config }) in config.plugins.into_iter().enumerate() {
            let phase = self.registration(index, &type_name)?.phase();
            let part = PluginSpec::new(type_name, format!("{}#{index}", context.id()), phase, config.into());
            plugins.push(self.alternatives.build_part(part, context).map_err(|error| match error {
                BuildError::Config(error) => within(index, error),
                other => ConfigError::new("plugins", other.to_string(), "correct it"),
            })?);
        }
        Ok(Box::new(AnyOf(plugins.into())))
    }
}

impl Plugin for AnyOf {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        let (plugins, request, original) = (self.0.clone(), request.clone(), state.clone());
        Decision::Wait(Box::pin(async move {
            let mut answer = LocalReply::Refusal(Refusal::FORBIDDEN);
            for plugin in plugins.iter() {
                // Each gets a copy, so that one which refuses leaves nothing behind for the app.
                let mut state = original.clone();
                match chain::decide(std::slice::from_ref(plugin), &request, &mut state).await {
                    Ok(_) => {
                        return Decision::Then(Box::new(move |shared| {
                            *shared = state;
                            Decision::Continue
                        }));
                    }
                    Err(LocalReply::Refusal(refusal))
                        if refusal.status == StatusCode::FORBIDDEN && !is_forbidden(&answer) => {}
                    Err(other) => answer = other,
                }
            }
            match answer {
                LocalReply::Reply(reply) => Decision::Reply(reply),
                LocalReply::Refusal(refusal) => Decision::Refuse(refusal),
                _ => Decision::Refuse(Refusal::FORBIDDEN),
            }
        }))
    }

    /// Every alternative removes its identity headers, or a client that passes another could supply them.
    fn on_forward(&self, request: &mut RequestHeader, context: &Context) {
        for plugin in self.0.iter() {
            plugin.on_forward(request, context);
        }
    }

    fn response_body(
        &self,
        request: &RequestHeader,
        response: &mut ResponseHeader,
        state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        self.0.iter().find_map(|plugin| plugin.response_body(request, response, state))
    }

    fn client_authorities(&self) -> Vec<SharedText> {
        self.0.iter().flat_map(|plugin| plugin.client_authorities()).collect()
    }
}

fn is_forbidden(answer: &LocalReply) -> bool {
    matches!(answer, LocalReply::Refusal(refusal) if refusal.status == StatusCode::FORBIDDEN)
}

/// The error of an alternative's config as one of the whole config.
fn within(index: usize, error: ConfigError) -> ConfigError {
    let field = format!("plugins[{index}].config.{}", error.field);
    ConfigError::new(field.trim_end_matches('.'), error.cause, error.fix)
}
