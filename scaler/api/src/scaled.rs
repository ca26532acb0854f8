//! A Kubernetes Service whose Deployment or StatefulSet Tidegate scales.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

#[allow(deprecated)]
pub use crate::deprecated::{service_of, stand_in};
use crate::value::Parsed;
use crate::{Key, KubeService, keys, names};

/// The prefix of the type of each condition that Tidegate writes on such a Service.
pub const CONDITION_PREFIX: &str = "tidegate.dev/";
/// The condition whose message names the scaled workload. When the annotation is removed or changed, the condition
/// stays until the old workload is running again, so that it is not left at zero.
pub const MANAGED: &str = "tidegate.dev/Managed";
/// The prefix of a virtual Revision's name. A real name cannot contain a slash, so the two never collide.
const VIRTUAL_REVISION_PREFIX: &str = "service/";

/// The Deployment or StatefulSet that `tidegate.dev/scale-target` names.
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

    /// The workload that the Service's annotation names.
    pub fn annotated(service: &KubeService) -> Option<Self> {
        Self::parse(keys::annotation(&service.metadata, keys::SCALE_TARGET)?).ok()
    }

    /// The workload that Tidegate is scaling now. After the annotation changes, this is still the previous workload
    /// until that has been restored; see [`MANAGED`].
    pub fn current(service: &KubeService) -> Option<Self> {
        let managed = conditions(service).iter().find(|condition| condition.type_ == MANAGED);
        managed
            .and_then(|condition| Self::parse(&condition.message).ok())
            .or_else(|| Self::annotated(service))
    }
}

impl fmt::Display for ScaleTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", if self.is_stateful { "statefulset" } else { "deployment" }, self.name)
    }
}

/// All conditions of a Kubernetes Service, including those of other controllers.
pub fn conditions(service: &KubeService) -> &[Condition] {
    service.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
}

/// The key of the virtual Revision through which a Service's workload is scaled. That Revision exists only in the
/// scaler's memory.
pub fn virtual_revision(service: &Key) -> Key {
    Key::new(&service.namespace, format!("{VIRTUAL_REVISION_PREFIX}{}", service.name))
}

/// The Service that a virtual Revision belongs to, or `None` for a real Revision.
pub fn owning_service(revision: &Key) -> Option<Key> {
    Some(Key::new(&revision.namespace, revision.name.strip_prefix(VIRTUAL_REVISION_PREFIX)?))
}
