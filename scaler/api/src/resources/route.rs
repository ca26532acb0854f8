//! Route: a host name, and the split of its traffic between Revisions.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Addressable, Status, zero};

/// The split that the user asks for.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "serving.knative.dev", version = "v1", kind = "Route", namespaced)]
#[kube(status = "RouteStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A host name whose requests are split between Revisions.")]
#[kube(category = "all", category = "knative", category = "serving")]
#[kube(shortname = "rt", label("duck.knative.dev/addressable", "true"))]
#[kube(printcolumn(name = "URL", type_ = "string", json_path = ".status.url"))]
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
pub struct RouteSpec {
    /// The targets, whose percentages sum to 100.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub traffic: Vec<TrafficTarget>,
}

/// The addresses of a Route and the split in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteStatus {
    /// The fields that every kind has.
    #[serde(flatten)]
    pub common: Status,
    /// Where callers reach the Route.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Where callers inside the cluster reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Addressable>,
    /// The split in force, by Revision name.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub traffic: Vec<TrafficTarget>,
}

/// One share of a Route's traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TrafficTarget {
    /// Gives the target a host name of its own.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// A fixed Revision.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub revision_name: Option<String>,
    /// A Configuration whose latest ready Revision is followed.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub configuration_name: Option<String>,
    /// Whether the target follows the latest ready Revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest_revision: Option<bool>,
    /// The share of the main host's requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<i64>,
    /// The tag's address; in status only.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}
