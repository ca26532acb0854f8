//! Revision: one immutable version of an app.

use k8s_openapi::api::core::v1::{Container, ContainerPort, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Status, zero};

/// The port that an app listens on unless it declares another.
pub const DEFAULT_PORT: u16 = 8080;

/// A pod, and the limits on the requests that it serves.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "serving.knative.dev", version = "v1", kind = "Revision", namespaced)]
#[kube(status = "RevisionStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "One unchangeable version of an app, scaled by its own traffic.")]
#[kube(category = "all", category = "knative", category = "serving")]
#[kube(shortname = "rev")]
#[kube(printcolumn(
    name = "Config Name",
    type_ = "string",
    json_path = ".metadata.labels['serving\\.knative\\.dev/configuration']"
))]
#[kube(printcolumn(
    name = "Generation",
    type_ = "string",
    json_path = ".metadata.labels['serving\\.knative\\.dev/configurationGeneration']"
))]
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
#[kube(printcolumn(name = "Actual Replicas", type_ = "integer", json_path = ".status.actualReplicas"))]
#[kube(printcolumn(name = "Desired Replicas", type_ = "integer", json_path = ".status.desiredReplicas"))]
#[kube(printcolumn(
    name = "Stopped",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Stopped')].status"
))]
#[serde(default, rename_all = "camelCase")]
pub struct RevisionSpec {
    /// The pod, of which validation allows a subset.
    #[serde(flatten)]
    pub pod: PodSpec,
    /// The most requests that one instance serves at once; 0 is unlimited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_concurrency: Option<i64>,
    /// How long a whole response may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<i64>,
    /// How long the first byte of a response may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_start_timeout_seconds: Option<i64>,
    /// How long a response may stay silent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout_seconds: Option<i64>,
}

impl RevisionSpec {
    /// The container that receives requests: the only one, or else the one that declares a port.
    pub fn serving_container(&self) -> Option<&Container> {
        self.pod.containers.get(self.serving_index()?)
    }

    /// The position of [`Self::serving_container`] among the containers.
    pub fn serving_index(&self) -> Option<usize> {
        match self.pod.containers.as_slice() {
            [_] => Some(0),
            all => all.iter().position(|container| container.ports.iter().flatten().next().is_some()),
        }
    }

    /// The port that receives requests.
    pub fn port(&self) -> u16 {
        let declared = self.declared_port().and_then(|port| u16::try_from(port.container_port).ok());
        declared.filter(|&port| port != 0).unwrap_or(DEFAULT_PORT)
    }

    /// Whether the app speaks cleartext HTTP/2 instead of HTTP/1.1.
    pub fn is_h2c(&self) -> bool {
        self.declared_port().is_some_and(|port| port.name.as_deref() == Some("h2c"))
    }

    /// Whether admission has already applied defaults. If so, defaults from later settings must not be applied.
    pub fn has_defaults(&self) -> bool {
        self.timeout_seconds.is_some_and(|seconds| seconds > 0)
            && self.container_concurrency.is_some()
            && self.pod.containers.iter().all(|container| !container.name.is_empty())
            && self.serving_container().is_some_and(|container| container.readiness_probe.is_some())
    }

    fn declared_port(&self) -> Option<&ContainerPort> {
        self.serving_container()?.ports.as_ref()?.first()
    }
}

/// What a Configuration makes its Revisions from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RevisionTemplate {
    /// The Revision's labels and annotations, and optionally its name.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub metadata: ObjectMeta,
    /// The Revision's spec.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub spec: RevisionSpec,
}

/// The health and scale of a Revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RevisionStatus {
    /// The fields that every kind has.
    #[serde(flatten)]
    pub common: Status,
    /// The pinned image of each container, in spec order.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub container_statuses: Vec<ContainerStatus>,
    /// The pinned image of each init container, in spec order.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub init_container_statuses: Vec<ContainerStatus>,
    /// How many instances can serve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actual_replicas: Option<i32>,
    /// How many instances are wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_replicas: Option<i32>,
    /// Where the Revision's logs can be read.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub log_url: Option<String>,
}

/// The image that a container's tag was resolved to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    /// The container's name.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub name: String,
    /// The image by digest; empty if tag resolution is skipped for its registry.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub image_digest: String,
}
