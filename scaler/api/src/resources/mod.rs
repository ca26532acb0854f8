//! The custom resources: Knative's, field for field as it serves them, and Plugin.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat `type_`")]

mod configuration;
mod domain_mapping;
mod plugin;
mod revision;
mod route;
mod service;
mod status;
mod zero;

pub use configuration::{Configuration, ConfigurationSpec, ConfigurationStatus};
pub use domain_mapping::{
    ClusterDomainClaim, ClusterDomainClaimSpec, DomainMapping, DomainMappingSpec, DomainMappingStatus,
    Reference, SecretTls,
};
pub use k8s_openapi::api::core::v1::{Namespace, Service as KubeService};
pub use k8s_openapi::api::discovery::v1::EndpointSlice;
pub use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
pub use plugin::{Plugin, PluginSpec, PluginStatus};
pub use revision::{ContainerStatus, DEFAULT_PORT, Revision, RevisionSpec, RevisionStatus, RevisionTemplate};
pub use route::{Route, RouteSpec, RouteStatus, TrafficTarget};
pub use service::{Service, ServiceSpec, ServiceStatus};
pub use status::{Addressable, Condition, ConditionStatus, Status, stored_time};
