//! The resources of Gateway API 1.6. They are defined here because the `gateway-api` crate is a release behind both
//! Gateway API and `kube`.
//!
//! A field that a release did not implement is a plain [`serde_json::Value`], so that status could report it as
//! unsupported. It keeps that type, and is parsed where it is used.

#![allow(missing_docs, reason = "Gateway API's specification describes each field")]

/// Adds the derives and serde options that every Gateway API type has.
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
mod schema;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub use self::gateways::*;
pub use self::policies::*;
pub use self::routes::*;
pub use self::schema::{MAX_LISTENERS, validate_schema};

pub const GROUP: &str = "gateway.networking.k8s.io";
/// The `controllerName` of the GatewayClasses that Tidegate serves.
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
    /// The group and kind of the referent. `group` and `kind` are the defaults for the fields that are unset.
    pub fn group_and_kind<'a>(&'a self, group: &'a str, kind: &'a str) -> (&'a str, &'a str) {
        (self.group.as_deref().unwrap_or(group), self.kind.as_deref().unwrap_or(kind))
    }

    /// The key of the referent. `namespace` is that of the referring object, and is used if the reference has none.
    pub fn key(&self, namespace: &str) -> crate::Key {
        crate::Key::new(self.namespace.as_deref().unwrap_or(namespace), &self.name)
    }
}
