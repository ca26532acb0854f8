//! A Kubernetes Service whose Deployment or StatefulSet Tidegate scales.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::value::Parsed;
use crate::{Key, KubeService, keys, names};

/// Starts the type of each condition that Tidegate writes on such a Service.
pub const CONDITION_PREFIX: &str = "tidegate.dev/";
/// The condition whose message names the workload. It outlives the annotation until the workload is running again.
pub const MANAGED: &str = "tidegate.dev/Managed";
/// No real Revision has a slash in its name.
const STAND_IN_PREFIX: &str = "service/";

/// The workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScaleTarget {
    /// Whether it is a StatefulSet, and not a Deployment.
    pub is_stateful: bool,
    /// Its name, in the Service's namespace.
    pub name: String,
}

impl ScaleTarget {
    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        let (kind, name) = text.trim().split_once('/').unwrap_or_default();
        let is_stateful = kind.eq_ignore_ascii_case("statefulset");
        let is_valid = (is_stateful || kind.eq_ignore_ascii_case("deployment")) && names::is_subdomain(name);
        is_valid
            .then(|| Self { is_stateful, name: name.into() })
            .ok_or_else(|| "deployment/NAME or statefulset/NAME".into())
    }

    /// The one that the annotation names.
    pub fn annotated(service: &KubeService) -> Option<Self> {
        Self::parse(keys::annotation(&service.metadata, keys::SCALE_TARGET)?).ok()
    }

    /// The one that is being scaled: an earlier one until that has been left running, and then the annotation's.
    pub fn of(service: &KubeService) -> Option<Self> {
        let managed = conditions(service).iter().find(|it| it.type_ == MANAGED);
        managed.and_then(|it| Self::parse(&it.message).ok()).or_else(|| Self::annotated(service))
    }
}

impl fmt::Display for ScaleTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", if self.is_stateful { "statefulset" } else { "deployment" }, self.name)
    }
}

/// All the conditions of a Kubernetes Service, others' included.
pub fn conditions(service: &KubeService) -> &[Condition] {
    service.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
}

/// The key of the Revision that stands in for a Service's workload. It exists only inside the scaler.
pub fn stand_in(service: &Key) -> Key {
    Key::new(&service.namespace, format!("{STAND_IN_PREFIX}{}", service.name))
}

/// The Service that a Revision stands in for, if it is no real one.
pub fn service_of(revision: &Key) -> Option<Key> {
    Some(Key::new(&revision.namespace, revision.name.strip_prefix(STAND_IN_PREFIX)?))
}
