//! The observed state of one namespace's scale targets, and the observations that follow from it. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, Time};
use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{keys, selects};
use tidegate_core::{ExistingWorkload, Fault, FaultKind, Scale, Workload};
use tidegate_proto::EndpointId;

use crate::workloads::actions::scale_version;
use crate::workloads::pods::{Diagnosis, PodSnapshot, TrackedPod};

pub(super) const FIELD_MANAGER: &str = "tidegate";
/// Deployments, StatefulSets, HPAs and pods.
const WATCHES: usize = 4;

/// A Service's claim on a workload. If several Services name the same workload, the oldest one gets it.
pub(super) struct Claim {
    pub created: Option<Time>,
    pub target: ScaleTarget,
}

/// The maps with `String` keys are keyed by object name.
#[derive(Default)]
pub(super) struct NamespaceState {
    listed: BTreeSet<String>,
    services: BTreeMap<String, Claim>,
    targets: BTreeMap<ScaleTarget, Target>,
    autoscalers: BTreeMap<String, ScaleTarget>,
    /// The name of the ScaledObject that scales each workload to zero.
    scaling_to_zero: BTreeMap<ScaleTarget, String>,
    pods: BTreeMap<String, (BTreeMap<String, String>, TrackedPod)>,
    /// How many drains of each Service's workload this scaler has cancelled. The count is part of the scale version,
    /// so that a cancellation makes an earlier scale-down fail.
    cancelled: BTreeMap<String, u64>,
    observed: BTreeMap<String, Workload>,
}

struct Target {
    replicas: u32,
    version: String,
    selector: LabelSelector,
    belongs_to_revision: bool,
    foreign: ExistingWorkload,
}

impl NamespaceState {
    pub fn set_service(&mut self, name: &str, claim: Option<Claim>) {
        set(&mut self.services, name.into(), claim);
        self.cancelled.retain(|service, _| self.services.contains_key(service));
    }

    pub fn set_deployment(&mut self, name: String, deployment: Option<Deployment>) {
        let target = deployment.and_then(|deployment| {
            deployment
                .spec
                .map(|spec| Target::new(&deployment.metadata, spec.replicas, spec.selector, &spec.template))
        });
        set(&mut self.targets, ScaleTarget { is_stateful: false, name }, target);
    }

    pub fn set_stateful_set(&mut self, name: String, stateful: Option<StatefulSet>) {
        let target = stateful.and_then(|stateful| {
            stateful
                .spec
                .map(|spec| Target::new(&stateful.metadata, spec.replicas, spec.selector, &spec.template))
        });
        set(&mut self.targets, ScaleTarget { is_stateful: true, name }, target);
    }

    /// KEDA scales through an HPA too.
    pub fn set_autoscaler(&mut self, name: String, autoscaler: Option<HorizontalPodAutoscaler>) {
        let target = autoscaler
            .and_then(|autoscaler| Some(autoscaler.spec?.scale_target_ref))
            .filter(|reference| matches!(&*reference.kind, "Deployment" | "StatefulSet"));
        set(
            &mut self.autoscalers,
            name,
            target.map(|reference| ScaleTarget {
                is_stateful: reference.kind == "StatefulSet",
                name: reference.name,
            }),
        );
    }

    pub fn set_pod(&mut self, name: String, pod: Option<Pod>) {
        let before = self.pods.remove(&name).map(|(_, tracked)| tracked);
        let Some((snapshot, pod)) = pod.and_then(|pod| Some((PodSnapshot::from_any_pod(&pod)?, pod))) else {
            return;
        };
        let mut tracked = before
            .filter(|tracked| tracked.snapshot.id == snapshot.id)
            .unwrap_or_else(|| TrackedPod::new(snapshot.clone()));
        tracked.update(snapshot);
        self.pods.insert(name, (pod.metadata.labels.unwrap_or_default(), tracked));
    }

    pub fn set_scaling_to_zero(&mut self, scaled_objects: BTreeMap<ScaleTarget, String>) {
        self.scaling_to_zero = scaled_objects;
    }

    /// The pods that need a diagnosis. Pods of the namespace's other workloads are left out.
    pub fn pods_to_diagnose(&self) -> impl Iterator<Item = &TrackedPod> {
        let is_scaled = |labels| {
            let mut targets = self.services.values().filter_map(|claim| self.targets.get(&claim.target));
            targets.any(|target| !target.belongs_to_revision && selects(&target.selector, labels))
        };
        let open = self
            .pods
            .values()
            .filter(move |(labels, pod)| pod.diagnosis_request().is_some() && is_scaled(labels));
        open.map(|(_, pod)| pod)
    }

    pub fn diagnose(&mut self, name: &str, id: &EndpointId, diagnosis: Diagnosis) {
        if let Some((_, pod)) = self.pods.get_mut(name).filter(|(_, pod)| pod.snapshot.id == *id) {
            pod.diagnose(diagnosis);
        }
    }

    pub fn listed(&mut self, what: &str) {
        self.listed.insert(what.into());
    }

    pub fn cancel_drain(&mut self, service: &str) {
        *self.cancelled.entry(service.into()).or_default() += 1;
    }

    pub fn is_listed(&self) -> bool {
        self.listed.len() == WATCHES
    }

    pub fn is_unused(&self) -> bool {
        self.services.is_empty()
    }

    /// Returns the Service's workload and its version in the API server, if the scale version that the engine saw is
    /// still `version`.
    pub fn target_at(&self, service: &str, version: &str) -> Option<(ScaleTarget, String)> {
        let named = &self.services.get(service)?.target;
        let is_current = self.observed.get(service)?.scale.as_ref()?.version == version;
        Some((named.clone(), self.targets.get(named).filter(|_| is_current)?.version.clone()))
    }

    /// The workloads that differ from when this was last called.
    pub fn take_changes(&mut self) -> Vec<(String, Option<Workload>)> {
        let known = self.services.keys().filter(|_| self.is_listed());
        let now: BTreeMap<_, _> = known.map(|service| (service.clone(), self.workload(service))).collect();
        let before = std::mem::replace(&mut self.observed, now);
        let names: BTreeSet<_> = before.keys().chain(self.observed.keys()).collect();
        let changed = names.into_iter().filter(|name| before.get(*name) != self.observed.get(*name));
        changed.map(|name| (name.clone(), self.observed.get(name).cloned())).collect()
    }

    fn workload(&self, service: &str) -> Workload {
        let named = &self.services[service].target;
        let unusable = |reason: &str, why: String| {
            let message =
                format!("{named} {why}, so the Service is served as it is. Correct {}.", keys::SCALE_TARGET);
            Workload {
                fault: Some(Fault { kind: FaultKind::Resources, reason: reason.into(), message }),
                ..Workload::default()
            }
        };
        let claimants = self.services.iter().filter(|(_, claim)| claim.target == *named);
        let first =
            claimants.min_by_key(|(name, claim)| (&claim.created, *name)).map_or(service, |(name, _)| name);
        let target = match self.targets.get(named) {
            None => return unusable("TargetNotFound", "does not exist".into()),
            Some(_) if first != service => {
                return unusable("TargetInUse", format!("is scaled for the Service {first}"));
            }
            Some(target) if target.belongs_to_revision => {
                return unusable("TargetInUse", "belongs to a Revision".into());
            }
            Some(target) => target,
        };
        let pods = self.pods.values().filter(|(labels, _)| selects(&target.selector, labels));
        let version = format!("{}/{}", target.version, self.cancelled.get(service).unwrap_or(&0));
        let is_autoscaled = self.autoscalers.values().any(|scaled| scaled == named);
        Workload {
            scale: Some(Scale { replicas: target.replicas, version }),
            // The port is 0, because each route supplies its own.
            instances: pods.map(|(_, pod)| pod.instance(0)).collect(),
            foreign: Some(Box::new(ExistingWorkload {
                is_ordered: named.is_stateful,
                is_autoscaled,
                ..target.foreign.clone()
            })),
            scaled_to_zero_by: self.scaling_to_zero.get(named).cloned(),
            ..Workload::default()
        }
    }
}

impl Target {
    /// The informer has already reduced `meta.managed_fields` to the managers of `spec.replicas`.
    fn new(
        meta: &ObjectMeta,
        replicas: Option<i32>,
        selector: LabelSelector,
        template: &PodTemplateSpec,
    ) -> Self {
        let writers = || meta.managed_fields.iter().flatten().filter_map(|entry| entry.manager.clone());
        let other_writer = writers().next().filter(|_| writers().all(|manager| manager != FIELD_MANAGER));
        let ports = template
            .spec
            .iter()
            .flat_map(|pod| &pod.containers)
            .flat_map(|container| container.ports.iter().flatten());
        let ports = ports.filter_map(|port| Some((port.name.clone()?, port.container_port.try_into().ok()?)));
        Self {
            replicas: replicas.unwrap_or(1).try_into().unwrap_or(0),
            version: scale_version(meta),
            selector,
            belongs_to_revision: keys::label(meta, keys::REVISION).is_some(),
            foreign: ExistingWorkload { other_writer, ports: ports.collect(), ..ExistingWorkload::default() },
        }
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
