//! The config of `model-router`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::ConfigError;
use tidegate_plugin::config::{BackendRef, ByteSize};

use crate::model_field::MAX_NAME_BYTES;

/// It has room for the 25 MB of audio that OpenAI's API accepts.
const DEFAULT_BODY_BYTES: u64 = 32 << 20;
/// Half of what one gateway buffers in all.
const MAX_BODY_BYTES: u64 = 64 << 20;

/// Gives several models one OpenAI-style URL. A request goes to the Service of the `model` in its JSON or multipart
/// body, and `/v1/models` lists the models without waking any.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// Each model's name, and the Service that serves it.
    pub models: BTreeMap<String, Server>,
    /// The largest body that is accepted, of up to `64Mi`. By default it is `32Mi`.
    pub max_size: Option<ByteSize>,
}

/// The Service that serves a model.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a Service's name, or a map with its name and port")]
#[non_exhaustive]
pub enum Server {
    /// A Knative Service, or a Kubernetes Service that has one port.
    Name(String),
    /// Any Service.
    Reference(BackendRef),
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        if self.models.is_empty() {
            return Err(ConfigError::new(
                "models",
                "it lists no model",
                "add one, such as llama: llama-server",
            ));
        }
        for (name, server) in &self.models {
            if name.is_empty() || name.len() > MAX_NAME_BYTES {
                let fix = format!("use 1 to {MAX_NAME_BYTES} bytes");
                return Err(ConfigError::new("models", "a model's name is empty or too long", fix));
            }
            server.backend().validate(&format!("models.{name}"))?;
        }
        if self.max_size.is_some_and(|size| !(1..=MAX_BODY_BYTES).contains(&size.0)) {
            return Err(ConfigError::new("maxSize", "it is out of range", "use a size from 1 to 64Mi"));
        }
        Ok(())
    }

    pub(crate) fn max_body_bytes(&self) -> usize {
        self.max_size.map_or(DEFAULT_BODY_BYTES, |size| size.0).min(MAX_BODY_BYTES) as usize
    }
}

impl Server {
    pub(crate) fn backend(&self) -> BackendRef {
        match self {
            Self::Name(name) => BackendRef::new(name),
            Self::Reference(reference) => reference.clone(),
        }
    }
}
