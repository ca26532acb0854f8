//! A Kubernetes Service whose workload Tidegate scales.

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

/// The workload that `tidegate.dev/scale-target` names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScaleTarget {
    /// Whether it is a StatefulSet.
    pub is_stateful: bool,
    /// Its name, in the Service's namespace.
    pub name: String,
    /// Its resource, unless it is a Deployment or a StatefulSet.
    pub resource: Option<GroupResource>,
}

/// A resource as kubectl names it, such as `rollouts.argoproj.io`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct GroupResource {
    /// Its kind or its plural, in lower case.
    pub name: String,
    /// Its API group, which is empty for Kubernetes' core group.
    pub group: String,
}

impl ScaleTarget {
    /// The workload of a resource that is given by its group, and by its kind or plural.
    pub fn new(group: &str, resource: &str, name: &str) -> Self {
        let resource = resource.to_ascii_lowercase();
        let is = |kind: &str| group == "apps" && resource.strip_suffix('s').unwrap_or(&resource) == kind;
        let (is_stateful, is_deployment) = (is("statefulset"), is("deployment"));
        let other = GroupResource { name: resource, group: group.into() };
        Self { is_stateful, name: name.into(), resource: (!is_stateful && !is_deployment).then_some(other) }
    }

    /// The Deployment of this name.
    pub fn deployment(name: &str) -> Self {
        Self::new("apps", "deployment", name)
    }

    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        let (resource, name) = text.trim().split_once('/').unwrap_or_default();
        let resource = resource.to_ascii_lowercase();
        // Only Kubernetes' own kinds may leave out their group, so that a typo is found without a cluster.
        let qualified = match resource.strip_suffix('s').unwrap_or(&resource) {
            "deployment" | "statefulset" | "replicaset" => Some((&*resource, "apps")),
            "replicationcontroller" => Some((&*resource, "")),
            _ => resource.split_once('.').filter(|_| names::is_subdomain(&resource)),
        };
        let (resource, group) = qualified.filter(|_| names::is_subdomain(name)).ok_or(
            "deployment/NAME or statefulset/NAME, or another resource with its group, as in \
             rollouts.argoproj.io/NAME",
        )?;
        Ok(Self::new(group, resource, name))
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
        match &self.resource {
            Some(resource) => write!(f, "{resource}/{}", self.name),
            None if self.is_stateful => write!(f, "statefulset/{}", self.name),
            None => write!(f, "deployment/{}", self.name),
        }
    }
}

impl fmt::Display for GroupResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, group } = self;
        if group.is_empty() { f.write_str(name) } else { write!(f, "{name}.{group}") }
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
