//! The resources of Gateway API 1.6. The `gateway-api` crate is a release behind, both in them and in `kube`.
//!
//! A field that Tidegate does not implement is a plain [`serde_json::Value`], so that it can be named in status.

#![allow(missing_docs, reason = "Gateway API's specification describes each field")]

macro_rules! data {
    ($($item:item)+) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $item
    )+};
}

mod gateways;
mod policies;
mod routes;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub use self::gateways::*;
pub use self::policies::*;
pub use self::routes::*;

pub const GROUP: &str = "gateway.networking.k8s.io";
/// What a GatewayClass names to be served by Tidegate.
pub const CONTROLLER: &str = "tidegate.dev/gateway-controller";
/// The name of the GatewayClass, and of the IngressClass, that Tidegate comes with.
pub const CLASS: &str = "tidegate";

data! {
    pub struct Resource<Spec: Default, Status: Default> {
        pub api_version: String,
        pub kind: String,
        pub metadata: ObjectMeta,
        pub spec: Spec,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub status: Option<Status>,
    }

    pub struct ObjectRef {
        pub group: Option<String>,
        pub kind: Option<String>,
        pub namespace: Option<String>,
        pub name: String,
        pub section_name: Option<String>,
        pub port: Option<u16>,
    }
}

impl ObjectRef {
    /// Its group and kind, where these are the defaults.
    pub fn group_and_kind<'a>(&'a self, group: &'a str, kind: &'a str) -> (&'a str, &'a str) {
        (self.group.as_deref().unwrap_or(group), self.kind.as_deref().unwrap_or(kind))
    }

    /// What it names, seen from an object in `namespace`.
    pub fn key(&self, namespace: &str) -> crate::Key {
        crate::Key::new(self.namespace.as_deref().unwrap_or(namespace), &self.name)
    }
}
