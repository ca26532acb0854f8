//! GatewayClass, Gateway and ListenerSet.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use serde::Deserialize;
use serde_json::Value;

use super::{ObjectRef, Resource};

pub type GatewayClass = Resource<GatewayClassSpec, GatewayClassStatus>;
pub type Gateway = Resource<GatewaySpec, GatewayStatus>;
pub type ListenerSet = Resource<ListenerSetSpec, ListenerSetStatus>;

data! {
    pub struct GatewayClassSpec {
        pub controller_name: String,
        pub description: Option<String>,
        pub parameters_ref: Option<Value>,
    }

    pub struct GatewayClassStatus {
        pub conditions: Vec<Condition>,
        pub supported_features: Vec<Feature>,
    }

    pub struct Feature {
        pub name: String,
    }

    pub struct GatewaySpec {
        pub gateway_class_name: String,
        pub listeners: Vec<Listener>,
        pub addresses: Vec<Address>,
        pub infrastructure: Infrastructure,
        #[schemars(with = "Option<AllowedListeners>")]
        pub allowed_listeners: Option<Value>,
        pub default_scope: Option<Value>,
        #[schemars(with = "Option<GatewayTls>")]
        pub tls: Option<Value>,
    }

    #[non_exhaustive]
    pub struct AllowedListeners {
        pub namespaces: AllowedNamespaces,
    }

    #[non_exhaustive]
    pub struct GatewayTls {
        pub frontend: FrontendTls,
        pub backend: GatewayBackendTls,
    }

    #[non_exhaustive]
    pub struct FrontendTls {
        pub default: TlsConfig,
        pub per_port: Vec<TlsPortConfig>,
    }

    #[non_exhaustive]
    pub struct TlsPortConfig {
        pub port: u16,
        pub tls: TlsConfig,
    }

    #[non_exhaustive]
    pub struct TlsConfig {
        pub validation: Option<FrontendValidation>,
    }

    #[non_exhaustive]
    pub struct FrontendValidation {
        pub ca_certificate_refs: Vec<ObjectRef>,
        pub mode: Option<String>,
    }

    #[non_exhaustive]
    pub struct GatewayBackendTls {
        pub client_certificate_ref: Option<ObjectRef>,
    }

    #[non_exhaustive]
    pub struct ListenerSetSpec {
        pub parent_ref: ObjectRef,
        pub listeners: Vec<Listener>,
    }

    #[non_exhaustive]
    pub struct ListenerSetStatus {
        pub conditions: Vec<Condition>,
        pub listeners: Vec<ListenerStatus>,
    }

    pub struct Listener {
        pub name: String,
        pub hostname: Option<String>,
        pub port: u16,
        pub protocol: String,
        pub tls: Option<ListenerTls>,
        pub allowed_routes: AllowedRoutes,
    }

    pub struct ListenerTls {
        pub mode: Option<String>,
        pub certificate_refs: Vec<ObjectRef>,
        pub options: BTreeMap<String, String>,
    }

    pub struct AllowedRoutes {
        pub namespaces: AllowedNamespaces,
        pub kinds: Vec<RouteKind>,
    }

    pub struct AllowedNamespaces {
        pub from: Option<String>,
        pub selector: Option<LabelSelector>,
    }

    pub struct RouteKind {
        pub group: Option<String>,
        pub kind: String,
    }

    pub struct Address {
        #[serde(rename = "type")]
        pub type_: Option<String>,
        pub value: String,
    }

    pub struct Infrastructure {
        pub labels: BTreeMap<String, String>,
        pub annotations: BTreeMap<String, String>,
        pub parameters_ref: Option<Value>,
    }

    pub struct GatewayStatus {
        pub addresses: Vec<Address>,
        pub conditions: Vec<Condition>,
        pub listeners: Vec<ListenerStatus>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub attached_listener_sets: Option<u32>,
    }

    pub struct ListenerStatus {
        pub name: String,
        pub supported_kinds: Vec<RouteKind>,
        pub attached_routes: u32,
        pub conditions: Vec<Condition>,
    }
}

impl GatewaySpec {
    /// [`Self::allowed_listeners`] as its type.
    pub fn parsed_allowed_listeners(&self) -> Result<AllowedListeners, serde_json::Error> {
        self.allowed_listeners.as_ref().map_or_else(|| Ok(Default::default()), AllowedListeners::deserialize)
    }

    /// [`Self::tls`] as its type.
    pub fn parsed_tls(&self) -> Result<GatewayTls, serde_json::Error> {
        self.tls.as_ref().map_or_else(|| Ok(Default::default()), GatewayTls::deserialize)
    }
}

impl FrontendTls {
    /// The validation that applies to the HTTPS listeners on this port.
    pub fn validation(&self, port: u16) -> Option<&FrontendValidation> {
        let of_port = self.per_port.iter().find(|config| config.port == port);
        of_port.map_or(&self.default, |config| &config.tls).validation.as_ref()
    }
}
