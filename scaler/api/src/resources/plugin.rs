//! Plugin, the one resource of Tidegate's own API group.

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::status::Status;
use super::zero;

/// A plugin's type and config. Routes of the same namespace refer to it by name.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "tidegate.dev", version = "v1", kind = "Plugin", namespaced)]
#[kube(status = "PluginStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A policy that runs on the requests of each route that names it.")]
#[kube(category = "tidegate")]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".spec.type"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].status"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].reason"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginSpec {
    /// The name of a registered plugin type, such as `rate-limit`.
    #[serde(rename = "type", deserialize_with = "zero::null_as_default")]
    pub type_: String,
    /// The config, in the form that the type defines.
    #[serde(skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "any_value")]
    pub config: Value,
}

/// Whether a Plugin can be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginStatus {
    /// The fields that every kind has.
    #[serde(flatten)]
    pub common: Status,
}

impl From<Status> for PluginStatus {
    fn from(common: Status) -> Self {
        Self { common }
    }
}

/// A custom build adds types, so the CRD cannot describe a config. It only keeps the API server from pruning it.
fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
