//! DomainMapping, and the claim that gives its host name to one namespace.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Addressable, Status, zero};

/// The target of a mapped host name. The object's own name is that host name.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "serving.knative.dev", version = "v1beta1", kind = "DomainMapping", namespaced)]
#[kube(status = "DomainMappingStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A host name of the user's choice for a Service.")]
#[kube(category = "all", category = "knative", category = "serving")]
#[kube(shortname = "dm")]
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
pub struct DomainMappingSpec {
    /// The object that serves the host.
    #[serde(rename = "ref", deserialize_with = "zero::null_as_default")]
    pub ref_: Reference,
    /// The certificate to serve the host with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<SecretTls>,
}

/// Names another object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    /// Its group and version.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub api_version: String,
    /// Its kind.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub kind: String,
    /// Its name.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub name: String,
    /// Its namespace, which must be that of the object that refers to it.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// A certificate that the user provides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretTls {
    /// A TLS Secret in the same namespace.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub secret_name: String,
}

/// The addresses of a DomainMapping.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DomainMappingStatus {
    /// The fields that every kind has.
    #[serde(flatten)]
    pub common: Status,
    /// The mapped host as a URL.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The same, for clients that look for an address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Addressable>,
}

/// The owner of a host name. The claim's own name is that host name.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "networking.internal.knative.dev", version = "v1alpha1", kind = "ClusterDomainClaim")]
#[kube(derive = "Default", derive = "PartialEq", doc = "Gives a host name to one namespace.")]
#[kube(shortname = "cdc", category = "knative-internal", category = "networking")]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterDomainClaimSpec {
    /// The namespace whose DomainMapping may use the host name.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub namespace: String,
}
