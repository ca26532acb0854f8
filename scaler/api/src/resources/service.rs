//! Service: a Configuration and a Route, managed as one.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Addressable, RevisionTemplate, Status, TrafficTarget, zero};

/// What a Service runs, and how its traffic is split.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "serving.knative.dev", version = "v1", kind = "Service", namespaced)]
#[kube(status = "ServiceStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "An app: its code, and the routing to its Revisions.")]
#[kube(category = "all", category = "knative", category = "serving")]
#[kube(shortname = "kservice", shortname = "ksvc")]
#[kube(label("duck.knative.dev/addressable", "true"), label("duck.knative.dev/podspecable", "true"))]
#[kube(printcolumn(name = "URL", type_ = "string", json_path = ".status.url"))]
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
#[kube(printcolumn(
    name = "Stopped",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Stopped')].status"
))]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    /// Each change to this makes a Revision.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub template: RevisionTemplate,
    /// The split between Revisions.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub traffic: Vec<TrafficTarget>,
}

/// The status of a Service's Configuration and Route together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    /// The fields that every kind has.
    #[serde(flatten)]
    pub common: Status,
    /// The Revision made from the present template.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub latest_created_revision_name: Option<String>,
    /// The newest Revision that has become ready.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub latest_ready_revision_name: Option<String>,
    /// Where callers reach the Service.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Where callers inside the cluster reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Addressable>,
    /// The split in force, by Revision name.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub traffic: Vec<TrafficTarget>,
}
