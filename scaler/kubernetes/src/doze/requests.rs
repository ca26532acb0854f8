//! The CPU and memory that a pod's containers request, as far as a resize can change that.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod, ResourceRequirements};
use serde::{Deserialize, Serialize};
use tidegate_api::parse_quantity;

/// A resource that can be resized in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Resource {
    Cpu,
    Memory,
}

/// The quantities that one container requests.
pub(super) type Requests = BTreeMap<Resource, String>;

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    /// The request in thousandths of a core or in bytes, and 0 if there is none.
    pub fn amount(self, requests: &Requests) -> u64 {
        let scale = if self == Self::Cpu { 1e3 } else { 1.0 };
        (requests.get(&self).and_then(|text| parse_quantity(text)).unwrap_or(0.0) * scale).round() as u64
    }

    /// Whether the container has asked to be restarted when this resource is resized.
    pub fn restarts(self, container: &Container) -> bool {
        let mut policies = container.resize_policy.iter().flatten();
        policies
            .any(|policy| policy.resource_name == self.name() && policy.restart_policy == "RestartContainer")
    }
}

/// The containers that run for the pod's whole life, each with the field of the spec that lists it.
pub(super) fn running_containers(pod: &Pod) -> impl Iterator<Item = (&'static str, &Container)> {
    let regular = pod.spec.iter().flat_map(|spec| &spec.containers);
    let sidecars = init_containers(pod).filter(|container| is_sidecar(container));
    regular
        .map(|container| ("containers", container))
        .chain(sidecars.map(|container| ("initContainers", container)))
}

/// What the container's spec requests.
pub(super) fn requested(container: &Container) -> Requests {
    read(container.resources.as_ref())
}

/// What the kubelet has given the container. A kubelet that cannot resize does not say, and then it is the request.
pub(super) fn allocated(pod: &Pod, container: &Container) -> Requests {
    let lists =
        pod.status.iter().flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
    let status = lists.flatten().flatten().find(|status| status.name == container.name);
    read(status.and_then(|status| status.resources.as_ref()).or(container.resources.as_ref()))
}

/// What the scheduler counts for the pod, if `amount` is what it counts for each running container. It never counts
/// less than any init container requests, even once that has ended.
pub(super) fn scheduled_total(pod: &Pod, resource: Resource, amount: impl Fn(&Container) -> u64) -> u64 {
    let running =
        running_containers(pod).map(|(_, container)| amount(container)).fold(0, u64::saturating_add);
    let ended = init_containers(pod).filter(|container| !is_sidecar(container));
    ended.map(|container| resource.amount(&requested(container))).fold(running, u64::max)
}

fn read(resources: Option<&ResourceRequirements>) -> Requests {
    let quantity =
        |resource: Resource| Some((resource, resources?.requests.as_ref()?.get(resource.name())?.0.clone()));
    Resource::ALL.into_iter().filter_map(quantity).collect()
}

fn init_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten())
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}
