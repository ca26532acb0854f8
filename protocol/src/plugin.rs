//! A plugin as the scaler describes it to the gateway: the name of a type, and a config.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::is_default::is_default;
use crate::route::Rule;
use crate::shared::SharedText;

/// All that a gateway needs to build a plugin. Only `config` is a tenant's own text: the scaler sets the rest.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PluginSpec {
    /// The name under which its type is registered, such as `rate-limit`.
    pub type_name: String,
    /// Its identity, such as a Plugin object's `namespace/name`. Plugins with the same type and identity share
    /// their state, such as rate-limit buckets.
    pub id: String,
    /// Where it runs among a rule's filters.
    pub phase: Phase,
    /// Its config, in the form that its type defines.
    pub config: Value,
    /// The Secrets' values that the config names, by the Secret's name and then by key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<String, BTreeMap<String, SharedText>>,
    /// The Services that the config names, each with its own filters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backends: BTreeMap<String, Rule>,
    /// Whether its HTTP requests may go to loopback and link-local addresses. In a cluster they may not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_be_local: bool,
}

/// The groups into which a rule's filters fall, in the order in which they must run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Phase {
    /// Access rules that need no credentials, such as source ranges and rate limits.
    ClientCheck,
    /// Redirects and CORS preflights. Browsers send these requests without credentials.
    Redirect,
    /// Access rules that check credentials.
    Authentication,
    /// Everything else, such as header edits. It runs only for requests that have passed the access rules.
    Transform,
}

impl PluginSpec {
    /// A spec with no Secrets and no back ends, whose HTTP requests may not go to local addresses.
    pub fn new(type_name: impl Into<String>, id: impl Into<String>, phase: Phase, config: Value) -> Self {
        Self {
            type_name: type_name.into(),
            id: id.into(),
            phase,
            config,
            secrets: BTreeMap::new(),
            backends: BTreeMap::new(),
            may_be_local: false,
        }
    }

    /// The same with the value of one key of a Secret.
    pub fn with_secret(mut self, name: &str, key: &str, value: SharedText) -> Self {
        self.secrets.entry(name.into()).or_default().insert(key.into(), value);
        self
    }

    /// The value of one key of a Secret.
    pub fn secret(&self, name: &str, key: &str) -> Option<&SharedText> {
        self.secrets.get(name)?.get(key)
    }

    /// Whether the plugin decides who may pass.
    pub fn is_access_rule(&self) -> bool {
        self.phase.is_access_rule()
    }
}

impl Phase {
    /// Whether filters of this phase decide who may pass.
    pub fn is_access_rule(self) -> bool {
        matches!(self, Self::ClientCheck | Self::Authentication)
    }
}
