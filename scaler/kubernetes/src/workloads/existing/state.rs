//! The observed state of one namespace's scale targets, and the observations that follow from it. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ApiResource;
use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{KubeService, selects};
use tidegate_core::{ExistingWorkload, Fault, FaultKind, Instance, Scale, Workload};
use tidegate_proto::EndpointId;

use super::target::{Target, Unusable};
use crate::scalable;
use crate::workloads::pods::{Diagnosis, PodSnapshot, TrackedPod};

/// Deployments, StatefulSets, HPAs and pods.
const WATCHES: usize = 4;

/// A Service's claim on a workload. If several Services name the same workload, the oldest one gets it.
pub(super) struct Claim {
    created: Option<Time>,
    target: ScaleTarget,
    /// The Service's own selector, for a workload that states none.
    selector: Option<LabelSelector>,
    has_named_target_port: bool,
}

impl Claim {
    pub fn from_service(service: &KubeService) -> Option<Self> {
        let spec = service.spec.as_ref();
        let labels = spec.and_then(|spec| spec.selector.clone()).filter(|labels| !labels.is_empty());
        let mut ports = spec.into_iter().flat_map(|spec| spec.ports.iter().flatten());
        Some(Self {
            created: service.metadata.creation_timestamp.clone(),
            target: ScaleTarget::current(service)?,
            selector: labels
                .map(|labels| LabelSelector { match_labels: Some(labels), match_expressions: None }),
            has_named_target_port: ports.any(|port| matches!(port.target_port, Some(IntOrString::String(_)))),
        })
    }
}

/// The maps with `String` keys are keyed by object name.
#[derive(Default)]
pub(super) struct NamespaceState {
    listed: BTreeSet<String>,
    services: BTreeMap<String, Claim>,
    /// Every Deployment and StatefulSet, and those workloads of other kinds that are claimed and have been read.
    targets: BTreeMap<ScaleTarget, Result<Target, Unusable>>,
    autoscalers: BTreeMap<String, ScaleTarget>,
    /// The name of the ScaledObject that scales each workload to zero.
    scaling_to_zero: BTreeMap<ScaleTarget, String>,
    pods: BTreeMap<String, (BTreeMap<String, String>, TrackedPod)>,
    /// How many drains of each Service's workload this scaler has cancelled. The count is part of the scale version,
    /// so that a cancellation makes an earlier scale-down fail.
    cancelled: BTreeMap<String, u64>,
    observed: BTreeMap<String, Workload>,
}

impl NamespaceState {
    pub fn set_service(&mut self, name: &str, claim: Option<Claim>) {
        set(&mut self.services, name.into(), claim);
        self.cancelled.retain(|service, _| self.services.contains_key(service));
        let claimed = self.claimed_of_other_kinds();
        self.targets.retain(|named, _| named.resource.is_none() || claimed.contains(named));
    }

    /// The claimed workloads that are neither Deployments nor StatefulSets. Each needs a watch of its own.
    pub fn claimed_of_other_kinds(&self) -> BTreeSet<ScaleTarget> {
        let claimed = self.services.values().map(|claim| &claim.target);
        claimed.filter(|named| named.resource.is_some()).cloned().collect()
    }

    pub fn set_of_other_kind(&mut self, named: ScaleTarget, target: Result<Target, Unusable>) {
        self.targets.insert(named, target);
    }

    pub fn set_deployment(&mut self, name: String, deployment: Option<Deployment>) {
        let target = deployment.and_then(Target::from_deployment);
        set(&mut self.targets, ScaleTarget::deployment(&name), target.map(Ok));
    }

    pub fn set_stateful_set(&mut self, name: String, stateful: Option<StatefulSet>) {
        let target = stateful.and_then(Target::from_stateful_set);
        set(&mut self.targets, ScaleTarget::new("apps", "statefulset", &name), target.map(Ok));
    }

    /// KEDA scales through an HPA too.
    pub fn set_autoscaler(&mut self, name: String, autoscaler: Option<HorizontalPodAutoscaler>) {
        let reference = autoscaler.and_then(|autoscaler| Some(autoscaler.spec?.scale_target_ref));
        let target = reference.map(|reference| {
            scalable::referred_to(reference.api_version.as_deref(), &reference.kind, &reference.name)
        });
        set(&mut self.autoscalers, name, target);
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
            self.services
                .keys()
                .any(|service| self.resolve(service).is_ok_and(|(_, selector)| selects(selector, labels)))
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
        self.listed.len() == WATCHES && self.services.values().all(|claim| self.is_known(claim))
    }

    pub fn is_unused(&self) -> bool {
        self.services.is_empty()
    }

    /// Returns the resource, the name and the stored version of the Service's workload, if the scale version that the
    /// engine saw is still `version`.
    pub fn target_at(&self, service: &str, version: &str) -> Option<(ApiResource, String, String)> {
        let is_current = self.observed.get(service)?.scale.as_ref()?.version == version;
        let target = self.target(self.services.get(service)?).ok().filter(|_| is_current)?;
        Some((target.resource.clone(), target.canonical.name.clone(), target.version.clone()))
    }

    /// The pods of the Service's workload that have not got their full size.
    pub fn shrunk_pods(&self, service: &str) -> Vec<Instance> {
        let instances = self.observed.get(service).into_iter().flat_map(|workload| &workload.instances);
        instances.filter(|instance| instance.doze.is_some() || instance.size.is_unfinished).cloned().collect()
    }

    /// The workloads that differ from when this was last called.
    pub fn take_changes(&mut self) -> Vec<(String, Option<Workload>)> {
        let known =
            self.services.iter().filter(|(_, claim)| self.listed.len() == WATCHES && self.is_known(claim));
        let now: BTreeMap<_, _> =
            known.map(|(service, _)| (service.clone(), self.workload(service))).collect();
        let before = std::mem::replace(&mut self.observed, now);
        let names: BTreeSet<_> = before.keys().chain(self.observed.keys()).collect();
        let changed = names.into_iter().filter(|name| before.get(*name) != self.observed.get(*name));
        changed.map(|name| (name.clone(), self.observed.get(name).cloned())).collect()
    }

    fn is_known(&self, claim: &Claim) -> bool {
        claim.target.resource.is_none() || self.targets.contains_key(&claim.target)
    }

    fn target(&self, claim: &Claim) -> Result<&Target, Unusable> {
        self.targets.get(&claim.target).ok_or_else(Unusable::not_found)?.as_ref().map_err(Clone::clone)
    }

    /// The Service's workload and the selector of its pods, if Tidegate can scale it for this Service.
    fn resolve(&self, service: &str) -> Result<(&Target, &LabelSelector), Unusable> {
        let claim = &self.services[service];
        let target = self.target(claim)?;
        let claimants = self.services.iter().filter(|(_, other)| {
            other.target.name == claim.target.name
                && self.target(other).is_ok_and(|other| other.canonical == target.canonical)
        });
        let first =
            claimants.min_by_key(|(name, claim)| (&claim.created, *name)).map_or(service, |(name, _)| name);
        if first != service {
            return Err(Unusable::misnamed("TargetInUse", format!("is scaled for the Service {first}")));
        }
        if target.belongs_to_revision {
            return Err(Unusable::misnamed("TargetInUse", "belongs to a Revision"));
        }
        let unsuitable = |cause: &str, fix: &str| Unusable {
            reason: "TargetUnsuitable",
            cause: cause.into(),
            fix: fix.into(),
        };
        if claim.has_named_target_port && target.foreign.template.is_none() {
            return Err(unsuitable(
                "has no pod template that names its ports",
                "Give each targetPort as a number.",
            ));
        }
        let selector = target.selector.as_ref().or(claim.selector.as_ref());
        Ok((
            target,
            selector.ok_or_else(|| unsuitable("does not select its pods", "Give the Service a selector."))?,
        ))
    }

    fn workload(&self, service: &str) -> Workload {
        let named = &self.services[service].target;
        let (target, selector) = match self.resolve(service) {
            Ok(resolved) => resolved,
            Err(Unusable { reason, cause, fix }) => {
                let message = format!("{named} {cause}, so the Service is served as it is. {fix}");
                let fault = Fault { kind: FaultKind::Resources, reason: reason.into(), message };
                return Workload { fault: Some(fault), ..Workload::default() };
            }
        };
        let pods = Vec::from_iter(
            self.pods.values().filter(|(labels, _)| selects(selector, labels)).map(|(_, pod)| pod),
        );
        let version = format!("{}/{}", target.version, self.cancelled.get(service).unwrap_or(&0));
        Workload {
            scale: Some(Scale { replicas: target.replicas, version }),
            // The port is 0, because each route supplies its own.
            instances: pods.iter().map(|pod| pod.instance(0)).collect(),
            foreign: Some(Box::new(ExistingWorkload {
                // Many operators scale through a StatefulSet of their own.
                is_ordered: named.is_stateful || pods.iter().any(|pod| pod.snapshot.is_of_stateful_set),
                is_autoscaled: self.autoscalers.values().any(|scaled| *scaled == target.canonical),
                ..target.foreign.clone()
            })),
            scaled_to_zero_by: self.scaling_to_zero.get(&target.canonical).cloned(),
            ..Workload::default()
        }
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
