//! How a config names Secrets and Services. Neither has a namespace, so a config reaches only its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::ConfigError;

const KNATIVE_GROUP: &str = "serving.knative.dev";
const MAX_NAME_BYTES: usize = 253;

/// One key of a Secret in the Plugin's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SecretKeyRef {
    /// The Secret's name.
    pub name: String,
    /// The key within the Secret.
    pub key: String,
}

/// A Service in the Plugin's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct BackendRef {
    /// `serving.knative.dev` for a Knative Service. Leave it out for a Kubernetes Service.
    #[serde(default)]
    pub group: String,
    /// The Service's name.
    pub name: String,
    /// The port of a Kubernetes Service.
    pub port: Option<u16>,
}

impl SecretKeyRef {
    /// Refers to `key` of the Secret `name`.
    pub fn new(name: impl Into<String>, key: impl Into<String>) -> Self {
        Self { name: name.into(), key: key.into() }
    }

    /// Checks the names. `field` is where the config has this reference.
    pub fn validate(&self, field: &str) -> Result<(), ConfigError> {
        check_name(field, "Secret", &self.name)?;
        let is_key_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        if self.key.is_empty() || !self.key.bytes().all(is_key_byte) {
            let cause = format!("{:?} cannot be a key of a Secret", self.key);
            return Err(ConfigError::new(field, cause, "use letters, digits, '-', '_' and '.'"));
        }
        Ok(())
    }
}

impl BackendRef {
    /// Refers to the Kubernetes Service `name`, with no port.
    pub fn new(name: impl Into<String>) -> Self {
        Self { group: String::new(), name: name.into(), port: None }
    }

    /// Whether it names a Knative Service.
    pub fn is_knative(&self) -> bool {
        self.group == KNATIVE_GROUP
    }

    /// Its key in [`PluginSpec::backends`](crate::PluginSpec::backends), such as `shop` or `shop:8080`.
    pub fn key(&self) -> String {
        let group = if self.group.is_empty() { String::new() } else { format!("{}/", self.group) };
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{group}{}{port}", self.name)
    }

    /// Checks the name and the group. `field` is where the config has this reference.
    pub fn validate(&self, field: &str) -> Result<(), ConfigError> {
        if !self.group.is_empty() && !self.is_knative() {
            let cause = format!("the group {:?} has no Services that Tidegate knows", self.group);
            return Err(ConfigError::new(field, cause, format!("use {KNATIVE_GROUP}, or leave it out")));
        }
        check_name(field, "Service", &self.name)
    }
}

fn check_name(field: &str, kind: &str, name: &str) -> Result<(), ConfigError> {
    let is_name_byte = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_BYTES && name.bytes().all(is_name_byte) {
        return Ok(());
    }
    let fix = format!("name a {kind} of the Plugin's own namespace, without the namespace");
    Err(ConfigError::new(field, format!("{name:?} is not the name of a {kind}"), fix))
}
