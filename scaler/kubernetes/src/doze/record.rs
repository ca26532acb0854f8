//! What a dozing pod has stored about itself, and the size that follows from that. It does no I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidegate_api::keys;
use tidegate_core::{Doze, Obstacle, Size};

use super::requests::{Requests, Resource, allocated, requested, running_containers, scheduled_total};

/// Label: the pod dozes. The agents and the leader select pods by it.
pub(super) const DOZING: &str = "tidegate.dev/dozing";
/// Annotation: the pod's [`Record`], as JSON. It stays until the pod requests its full size again.
pub(super) const RECORD: &str = "tidegate.dev/doze-state";

/// Enough for a container to answer its probes on a node whose other pods are busy.
const DOZING_MILLICORES: u64 = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    /// `None` if the pod has woken, but has been refused its full size.
    pub doze: Option<Doze>,
    /// What each container requested before the pod first shrank, by name.
    full_size: BTreeMap<String, Requests>,
    /// Why the API server refused the last resize.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Obstacle>,
}

/// A pod's doze mark, and what has come of resizing it.
pub(crate) fn observe(pod: &Pod) -> (Option<Doze>, Size) {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let mut size = Size::default();
    size.has_volume_claim = volumes.any(|volume| volume.persistent_volume_claim.is_some());
    size.obstacle = kubelet_obstacle(pod);
    let Some(record) = Record::stored(&pod.metadata) else { return (None, size) };
    size.freed_millicores = record.freed(pod, Resource::Cpu);
    size.freed_bytes = record.freed(pod, Resource::Memory);
    // A refusal to grow may pass, as when a quota has room again. A refusal to shrink is final.
    size.is_unfinished =
        record.doze.is_none() || record.refusal.is_none() && record.resize_patch(pod).is_some();
    size.obstacle =
        record.refusal.clone().or(size.obstacle).or_else(|| record.doze.and_then(|_| own_obstacle(pod)));
    (record.doze, size)
}

impl Record {
    pub fn stored(pod: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(keys::annotation(pod, RECORD)?).ok()
    }

    /// The pod's record with this mark. A pod that has none yet is at its full size.
    pub fn new(pod: &Pod, doze: Option<Doze>) -> Self {
        let present =
            || running_containers(pod).map(|(_, container)| (container.name.clone(), requested(container)));
        let full_size =
            Self::stored(&pod.metadata).map_or_else(|| present().collect(), |record| record.full_size);
        Self { doze, full_size, refusal: None }
    }

    /// The `spec` of a strategic merge patch that resizes the pod to match the mark, unless it matches already.
    pub fn resize_patch(&self, pod: &Pod) -> Option<Value> {
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for (list, container) in running_containers(pod) {
            let (wanted, present) = (self.wanted(pod, container), requested(container));
            if wanted.keys().any(|resource| resource.amount(&wanted) != resource.amount(&present)) {
                lists
                    .entry(list)
                    .or_default()
                    .push(json!({"name": container.name, "resources": {"requests": wanted}}));
            }
        }
        (!lists.is_empty()).then(|| json!(lists))
    }

    fn wanted(&self, pod: &Pod, container: &Container) -> Requests {
        let mut requests = self.full(container);
        let Some(doze) = self.doze.filter(|doze| !doze.keeps_requests && !is_guaranteed(pod)) else {
            return requests;
        };
        if Resource::Cpu.amount(&requests) > DOZING_MILLICORES && !Resource::Cpu.restarts(container) {
            requests.insert(Resource::Cpu, format!("{DOZING_MILLICORES}m"));
        }
        // Only the pod's total is known, so each container keeps its share of that.
        let full = Resource::Memory.amount(&requests);
        let total: f64 =
            self.full_size.values().map(|requests| Resource::Memory.amount(requests) as f64).sum();
        let kibibytes =
            doze.memory_request.map(|bytes| (bytes as f64 * full as f64 / total / 1024.0).ceil() as u64);
        if let Some(kibibytes) = kibibytes.filter(|kibibytes| (1..full >> 10).contains(kibibytes))
            && !Resource::Memory.restarts(container)
        {
            requests.insert(Resource::Memory, format!("{kibibytes}Ki"));
        }
        requests
    }

    fn full(&self, container: &Container) -> Requests {
        self.full_size.get(&container.name).cloned().unwrap_or_else(|| requested(container))
    }

    /// During a resize, the scheduler counts the larger of the old size and the new.
    fn freed(&self, pod: &Pod, resource: Resource) -> u64 {
        let full = scheduled_total(pod, resource, |container| resource.amount(&self.full(container)));
        full.saturating_sub(scheduled_total(pod, resource, |container| {
            resource.amount(&requested(container)).max(resource.amount(&allocated(pod, container)))
        }))
    }
}

fn is_guaranteed(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.qos_class.as_deref() == Some("Guaranteed"))
}

/// What in the pod's own spec keeps it from shrinking.
fn own_obstacle(pod: &Pod) -> Option<Obstacle> {
    if is_guaranteed(pod) {
        let message = "Its requests cannot shrink, because they equal its limits and Kubernetes does not let a pod \
                       leave the QoS class Guaranteed. Request less CPU than the limit, or remove the CPU limit.";
        return Some(Obstacle::new("GuaranteedPod", message));
    }
    let restarts =
        |container: &Container| requested(container).keys().any(|resource| resource.restarts(container));
    let (_, container) = running_containers(pod).find(|(_, container)| restarts(container))?;
    let message = format!(
        "Not all of its requests can shrink, because the resizePolicy of the container {:?} would restart it. Set \
         that to NotRequired.",
        container.name
    );
    Some(Obstacle::new("RestartRequired", message))
}

/// Why the kubelet has not carried out a resize.
fn kubelet_obstacle(pod: &Pod) -> Option<Obstacle> {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let pending =
        conditions.find(|condition| condition.type_ == "PodResizePending" && condition.status == "True")?;
    let (reason, cause) = (pending.reason.as_deref()?, pending.message.as_deref().unwrap_or_default());
    let differs = |test: fn(&u64, &u64) -> bool| {
        running_containers(pod).any(|(_, container)| {
            let (requested, allocated) = (requested(container), allocated(pod, container));
            Resource::ALL
                .iter()
                .any(|resource| test(&resource.amount(&requested), &resource.amount(&allocated)))
        })
    };
    // The condition outlasts its resize for a moment, so it counts only while the spec still differs.
    let what = if differs(u64::gt) {
        "Its pod serves, but cannot grow back"
    } else if reason != "Deferred" && differs(u64::lt) {
        "Its pod cannot shrink"
    } else {
        return None;
    };
    Some(Obstacle::new(reason, format!("{what}. The kubelet says: {cause}")))
}
