//! GatewayClass and Gateway.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use serde_json::Value;

use super::{ObjectRef, Resource};

pub type GatewayClass = Resource<GatewayClassSpec, GatewayClassStatus>;
pub type Gateway = Resource<GatewaySpec, GatewayStatus>;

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
        pub allowed_listeners: Option<Value>,
        pub default_scope: Option<Value>,
        pub tls: Option<Value>,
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
    }

    pub struct ListenerStatus {
        pub name: String,
        pub supported_kinds: Vec<RouteKind>,
        pub attached_routes: u32,
        pub conditions: Vec<Condition>,
    }
}
