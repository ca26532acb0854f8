//! The former names of public items, kept so that programs written against them still compile.

#![allow(missing_docs, reason = "each deprecation note names the documented item")]

use std::collections::BTreeSet;
use std::panic::{RefUnwindSafe, UnwindSafe};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::nginx::{AnnotationReport, Policy};
use crate::scaled::{self, ScaleTarget};
use crate::{
    Key, KubeService, Object, Reserve, Schedule, SecretData, Settings, Summary, Surge, dependencies,
};

// A re-export cannot be deprecated, but a type alias would break `use Gate::*`.
pub use crate::FeatureGate as Gate;

#[deprecated(note = "use `SecretData`")]
pub type Material = SecretData;

#[deprecated(note = "use `AnnotationReport`")]
pub type Remark = AnnotationReport;

// A re-export cannot be deprecated, but a type alias would break `use Standing::*`.
pub use crate::nginx::SupportLevel as Standing;

#[deprecated(note = "use `wake_with`")]
pub fn of(meta: &ObjectMeta) -> BTreeSet<&str> {
    dependencies::wake_with(meta)
}

#[deprecated(note = "use `owning_service`")]
pub fn service_of(revision: &Key) -> Option<Key> {
    scaled::owning_service(revision)
}

#[deprecated(note = "use `virtual_revision`")]
pub fn stand_in(service: &Key) -> Key {
    scaled::virtual_revision(service)
}

impl AnnotationReport {
    #[deprecated(note = "use `problem`")]
    pub fn complaint(&self) -> Option<String> {
        self.problem()
    }
}

impl Key {
    #[deprecated(note = "use `from_meta`")]
    pub fn of(meta: &ObjectMeta) -> Self {
        Self::from_meta(meta)
    }
}

impl Policy {
    #[deprecated(note = "use `from_meta`")]
    pub fn of(meta: &ObjectMeta) -> Self {
        Self::from_meta(meta)
    }
}

impl<'a> Reserve<'a> {
    #[deprecated(note = "use `from_meta`")]
    pub fn of(meta: &'a ObjectMeta) -> Option<Self> {
        Self::from_meta(meta)
    }
}

impl ScaleTarget {
    #[deprecated(note = "use `current`")]
    pub fn of(service: &KubeService) -> Option<Self> {
        Self::current(service)
    }
}

impl Schedule {
    #[deprecated(note = "use `from_meta`")]
    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        Self::from_meta(meta)
    }

    #[deprecated(note = "use `next_boundary`")]
    pub fn steady_until(&self, time: Timestamp) -> Timestamp {
        self.next_boundary(time)
    }
}

impl SecretData {
    #[deprecated(note = "use `from_secret`")]
    pub fn of_secret(secret: Option<&Secret>) -> Self {
        Self::from_secret(secret)
    }
}

impl Summary {
    #[deprecated(note = "use `from_object`")]
    pub fn of(object: &Object) -> Option<Self> {
        Self::from_object(object)
    }
}

impl Surge {
    #[deprecated(note = "use `extra_instances`")]
    pub fn beside(self, running: u32) -> u32 {
        self.extra_instances(running)
    }
}

// The released type had these auto traits, which the trait objects in the plugin registry would take away.
impl UnwindSafe for Settings {}
impl RefUnwindSafe for Settings {}
