//! [`Object`], which holds a resource of any kind, and its [`Kind`].

use std::fmt;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::gateway::{
    self, BackendTlsPolicy, Gateway, GatewayClass, GrpcRoute, HttpRoute, ListenerSet, ReferenceGrant,
    TcpRoute, TlsRoute,
};
use crate::{
    ClusterDomainClaim, Configuration, DomainMapping, EndpointSlice, Ingress, IngressClass, Key, KubeService,
    Namespace, Plugin, Revision, Route, Service,
};

/// Why JSON is not one of our objects.
#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    /// It is some other resource.
    #[error("{kind:?} of {api_version:?} is not a kind that Tidegate serves")]
    UnknownKind {
        /// Its `apiVersion`.
        api_version: String,
        /// Its `kind`.
        kind: String,
    },
    /// A field has the wrong type.
    #[error("{path}: {source}")]
    Malformed {
        /// The field, or the nearest known parent.
        path: String,
        /// What is wrong with it.
        source: serde_json::Error,
    },
}

macro_rules! kinds {
    ($($kind:ident: $name:literal in $api_version:literal),+ $(,)?) => {
        /// The kinds of resource that Tidegate serves, and those that they refer to.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $(#[doc = concat!("See [`", stringify!($kind), "`].")] $kind),+
        }

        impl Kind {
            /// Every kind.
            pub const ALL: &[Kind] = &[$(Self::$kind),+];

            /// The value of `kind`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name),+ }
            }

            /// The value of `apiVersion`.
            pub fn api_version(self) -> &'static str {
                match self { $(Self::$kind => $api_version),+ }
            }
        }

        /// An object of any kind. Cloning it is cheap.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Object {
            $(#[doc = concat!("A [`", stringify!($kind), "`].")] $kind(Arc<$kind>)),+
        }

        impl Object {
            /// The object's kind.
            pub fn kind(&self) -> Kind {
                match self { $(Self::$kind(_) => Kind::$kind),+ }
            }

            /// The object's metadata.
            pub fn meta(&self) -> &ObjectMeta {
                match self { $(Self::$kind(object) => &object.metadata),+ }
            }

            /// The metadata for editing; copies the object first if it is shared.
            pub fn meta_mut(&mut self) -> &mut ObjectMeta {
                match self { $(Self::$kind(object) => &mut Arc::make_mut(object).metadata),+ }
            }

            fn decode(kind: Kind, json: Value) -> Result<Self, ObjectError> {
                match kind { $(Kind::$kind => decode::<$kind>(json).map(Self::from)),+ }
            }
        }

        $(
            impl From<$kind> for Object {
                fn from(object: $kind) -> Self {
                    Self::$kind(Arc::new(object))
                }
            }

            impl From<Arc<$kind>> for Object {
                fn from(object: Arc<$kind>) -> Self {
                    Self::$kind(object)
                }
            }
        )+
    };
}

kinds! {
    Service: "Service" in "serving.knative.dev/v1",
    Configuration: "Configuration" in "serving.knative.dev/v1",
    Revision: "Revision" in "serving.knative.dev/v1",
    Route: "Route" in "serving.knative.dev/v1",
    DomainMapping: "DomainMapping" in "serving.knative.dev/v1beta1",
    ClusterDomainClaim: "ClusterDomainClaim" in "networking.internal.knative.dev/v1alpha1",
    KubeService: "Service" in "v1",
    EndpointSlice: "EndpointSlice" in "discovery.k8s.io/v1",
    Namespace: "Namespace" in "v1",
    Ingress: "Ingress" in "networking.k8s.io/v1",
    IngressClass: "IngressClass" in "networking.k8s.io/v1",
    GatewayClass: "GatewayClass" in "gateway.networking.k8s.io/v1",
    Gateway: "Gateway" in "gateway.networking.k8s.io/v1",
    HttpRoute: "HTTPRoute" in "gateway.networking.k8s.io/v1",
    GrpcRoute: "GRPCRoute" in "gateway.networking.k8s.io/v1",
    ReferenceGrant: "ReferenceGrant" in "gateway.networking.k8s.io/v1beta1",
    BackendTlsPolicy: "BackendTLSPolicy" in "gateway.networking.k8s.io/v1",
    Plugin: "Plugin" in "tidegate.dev/v1",
    ListenerSet: "ListenerSet" in "gateway.networking.k8s.io/v1",
    TcpRoute: "TCPRoute" in "gateway.networking.k8s.io/v1",
    TlsRoute: "TLSRoute" in "gateway.networking.k8s.io/v1",
}

impl Kind {
    /// The kind with this `apiVersion` and `kind`, if it is one of ours.
    pub fn find(api_version: &str, name: &str) -> Option<Self> {
        // Gateway API serves the same fields under each of a kind's versions.
        let fits = |kind: &Self| match api_version.split_once('/') {
            Some((gateway::GROUP, "v1" | "v1beta1")) => kind.is_gateway_api(),
            Some((gateway::GROUP, "v1alpha2" | "v1alpha3")) => {
                matches!(kind, Self::TcpRoute | Self::TlsRoute)
            }
            _ => kind.api_version() == api_version,
        };
        Self::ALL.iter().copied().filter(fits).find(|kind| kind.name() == name)
    }

    /// Whether objects of this kind live in a namespace.
    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::ClusterDomainClaim | Self::Namespace | Self::IngressClass | Self::GatewayClass)
    }

    /// Whether it is one of Gateway API's kinds of route.
    pub fn is_gateway_route(self) -> bool {
        matches!(self, Self::HttpRoute | Self::GrpcRoute | Self::TcpRoute | Self::TlsRoute)
    }

    /// Whether the kind belongs to Gateway API, whose CRDs may not be installed in a cluster.
    pub fn is_gateway_api(self) -> bool {
        self.api_version().starts_with(gateway::GROUP)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::KubeService { "Kubernetes Service" } else { self.name() })
    }
}

impl Object {
    /// Reads an object of the kind that the JSON names. Unknown fields are dropped.
    pub fn from_json(mut json: Value) -> Result<Self, ObjectError> {
        let text = |field: &str| json[field].as_str().unwrap_or_default();
        let (api_version, kind) = (text("apiVersion"), text("kind"));
        let kind = Kind::find(api_version, kind)
            .ok_or_else(|| ObjectError::UnknownKind { api_version: api_version.into(), kind: kind.into() })?;
        // Treat a missing part as empty, because validation then gives a better message than serde would.
        for part in ["metadata", "spec"] {
            if json[part].is_null() {
                json[part] = Value::Object(Default::default());
            }
        }
        Self::decode(kind, json)
    }

    /// The object's namespace and name.
    pub fn key(&self) -> Key {
        Key::from_meta(self.meta())
    }
}

fn decode<T: DeserializeOwned>(json: Value) -> Result<T, ObjectError> {
    serde_path_to_error::deserialize(json).map_err(|error| ObjectError::Malformed {
        path: error.path().to_string(),
        source: error.into_inner(),
    })
}
