//! Configuration: the template from which Revisions are made.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RevisionTemplate, Status, zero};

/// What the next Revision runs.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "serving.knative.dev", version = "v1", kind = "Configuration", namespaced)]
#[kube(status = "ConfigurationStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A line of Revisions, one for each change to its template.")]
#[kube(category = "all", category = "knative", category = "serving")]
#[kube(shortname = "config", shortname = "cfg", label("duck.knative.dev/podspecable", "true"))]
#[kube(printcolumn(
    name = "LatestCreated",
    type_ = "string",
    json_path = ".status.latestCreatedRevisionName"
))]
#[kube(printcolumn(name = "LatestReady", type_ = "string", json_path = ".status.latestReadyRevisionName"))]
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
#[serde(default, rename_all = "camelCase")]
pub struct ConfigurationSpec {
    /// Each change to this makes a Revision.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub template: RevisionTemplate,
}

/// The newest Revisions of a Configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigurationStatus {
    /// The fields that every kind has.
    #[serde(flatten)]
    pub common: Status,
    /// The Revision made from the present template.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub latest_created_revision_name: Option<String>,
    /// The newest Revision that has become ready.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub latest_ready_revision_name: Option<String>,
}
