//! ReferenceGrant and BackendTLSPolicy.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::Value;

use super::{ObjectRef, Resource};

pub type ReferenceGrant = Resource<ReferenceGrantSpec, Value>;
pub type BackendTlsPolicy = Resource<BackendTlsPolicySpec, PolicyStatus>;

data! {
    pub struct ReferenceGrantSpec {
        pub from: Vec<ObjectRef>,
        pub to: Vec<ObjectRef>,
    }

    pub struct BackendTlsPolicySpec {
        pub target_refs: Vec<ObjectRef>,
        pub validation: Validation,
        pub options: BTreeMap<String, String>,
    }

    pub struct Validation {
        pub ca_certificate_refs: Vec<ObjectRef>,
        #[serde(rename = "wellKnownCACertificates")]
        pub well_known_ca_certificates: Option<String>,
        pub hostname: String,
        #[schemars(with = "Vec<SubjectAltName>")]
        pub subject_alt_names: Vec<Value>,
    }

    #[non_exhaustive]
    pub struct SubjectAltName {
        #[serde(rename = "type")]
        pub type_: String,
        pub hostname: Option<String>,
        pub uri: Option<String>,
    }

    pub struct PolicyStatus {
        pub ancestors: Vec<AncestorStatus>,
    }

    pub struct AncestorStatus {
        pub ancestor_ref: ObjectRef,
        pub controller_name: String,
        pub conditions: Vec<Condition>,
    }
}
