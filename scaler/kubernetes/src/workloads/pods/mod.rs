//! Turns a pod into the engine's [`Instance`], from the pod's status, our own probes, and its history.

mod crash;
mod diagnosis;
mod early;
mod faults;
mod injection;
mod logs;
mod mounts;
mod start_error;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::ObjectMeta;
use tidegate_api::{RevisionSpec, is_local, keys};
use tidegate_core::{Doze, Fault, FaultKind, Instance, Phase, Size, Tier};
use tidegate_proto::EndpointId;
use tidegate_scaler::prober::Check;

use self::crash::{Crash, Exit, LogTail};
use self::diagnosis::DiagnosisRequest;
pub(super) use self::diagnosis::{Diagnoses, Diagnosis};
use self::early::early_checks;
pub(super) use self::early::probe;
use self::faults::PodFailures;
use self::injection::{ReadinessSpec, kserve_agent_port};
pub(super) use self::mounts::watch_mounts;
use crate::doze;

/// Annotation: when the pod's drain began.
pub(super) const DRAINING: &str = "tidegate.dev/draining";

pub(super) fn drain_mark(pod: &ObjectMeta) -> Option<Timestamp> {
    keys::annotation(pod, DRAINING)?.parse().ok()
}

/// The fields that we keep from one version of a pod.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodSnapshot {
    pub id: EndpointId,
    pub revision_uid: String,
    pub tier: Tier,
    pub is_of_stateful_set: bool,
    name: String,
    created: Timestamp,
    ip: Option<IpAddr>,
    /// The port of a proxy that KServe has injected, which takes the requests in the app's place.
    proxy_port: Option<u16>,
    scheduled: bool,
    running: bool,
    ready: bool,
    /// The Ready condition changed after the pod started, so it must have been True at some time.
    lost_readiness: bool,
    readiness_changed: Option<Timestamp>,
    terminating: bool,
    draining: Option<Timestamp>,
    doze: Option<Doze>,
    size: Size,
    /// Whether all its containers may be running, as far as the status shows. Only then is it worth probing.
    may_be_running: bool,
    failures: PodFailures,
    /// Kept only for a Revision's pod that is not ready, since no other is probed.
    readiness_spec: Option<ReadinessSpec>,
}

/// A pod and its history.
#[derive(Debug)]
pub(super) struct TrackedPod {
    pub snapshot: PodSnapshot,
    /// Our own probe passes.
    probed: bool,
    /// The kubelet has reported it ready once. From then on only the kubelet's readiness counts.
    was_kubelet_ready: bool,
    /// The number of container exits at the time when it last became usable. `None` if it never was.
    exits_when_usable: Option<u32>,
    missing_mount: Option<Fault>,
    /// The start error is permanent, or has outlasted the kubelet's first retry.
    is_stuck: bool,
    /// The log of the latest exit that has been read since it last became able to serve.
    log: Option<(Exit, LogTail)>,
}

/// A background task that a starting pod needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PodTask {
    /// Probes whether the pod can already serve. `exits` makes this a different task after a crash, so that results
    /// from before the crash are ignored.
    Probe { ip: IpAddr, exits: u32 },
    /// Looks for a missing Secret or ConfigMap that keeps the pod from starting.
    Mounts,
}

/// A result of a [`PodTask`].
#[derive(Debug)]
pub(super) enum PodTaskResult {
    Passing(bool),
    MissingMount(Option<Fault>),
}

impl PodSnapshot {
    /// Reads a pod of a Revision. Returns `None` if it has no Revision's UID label, or has ended.
    pub fn from_revision_pod(pod: &Pod) -> Option<Self> {
        let owner = |label, tier| Some((keys::label(&pod.metadata, label)?.to_owned(), tier));
        let (revision_uid, tier) =
            owner(keys::REVISION_UID, Tier::Full).or_else(|| owner(keys::RESERVED_FOR, Tier::Reserved))?;
        let snapshot = Self::from_any_pod(pod)?;
        let readiness_spec = pod.spec.as_ref().filter(|_| !snapshot.ready).map(ReadinessSpec::from_pod_spec);
        let proxy_port = kserve_agent_port(pod);
        Some(Self { revision_uid, tier, readiness_spec, proxy_port, ..snapshot })
    }

    /// Reads any pod. Returns `None` for one that has ended for good, which may linger in the API but is no instance.
    pub fn from_any_pod(pod: &Pod) -> Option<Self> {
        let (meta, no_status) = (&pod.metadata, PodStatus::default());
        let status = pod.status.as_ref().unwrap_or(&no_status);
        if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
            return None;
        }
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        let changed = ready.and_then(|ready| ready.last_transition_time.as_ref());
        let containers = status.container_statuses.as_deref().unwrap_or_default();
        let running = containers
            .iter()
            .all(|container| container.state.as_ref().is_some_and(|state| state.running.is_some()));
        let failures = PodFailures::from_status(status);
        let has_one_container = pod.spec.as_ref().is_some_and(|spec| spec.containers.len() == 1);
        let (doze, size) = doze::observe(pod);
        Some(Self {
            id: EndpointId::new(meta.uid.clone()?),
            revision_uid: String::new(),
            proxy_port: None,
            tier: Tier::Full,
            is_of_stateful_set: meta
                .owner_references
                .iter()
                .flatten()
                .any(|owner| owner.kind == "StatefulSet"),
            name: meta.name.clone()?,
            created: meta.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()).filter(|&ip| !is_local(ip)),
            scheduled: pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()),
            running: running && !containers.is_empty(),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            lost_readiness: changed.zip(status.start_time.as_ref()).is_some_and(|(changed, began)| {
                changed.0.duration_since(began.0) > SignedDuration::from_secs(1)
            }),
            readiness_changed: changed.map(|time| time.0),
            terminating: meta.deletion_timestamp.is_some(),
            draining: drain_mark(meta),
            doze,
            size,
            // With a single container, an open port proves that it runs, and we can see that before the kubelet
            // reports it.
            may_be_running: (running && !containers.is_empty()) || (has_one_container && failures.exits == 0),
            failures,
            readiness_spec: None,
        })
    }
}

impl TrackedPod {
    /// Starts tracking a pod. A new scaler has not seen the pod's history, so it infers from timestamps whether the
    /// pod has served before.
    pub fn new(snapshot: PodSnapshot) -> Self {
        let was_kubelet_ready = snapshot.lost_readiness;
        // A pod that lost its readiness well after its last restart has served since its last exit.
        let restarted_at = snapshot.failures.crash.as_ref().and_then(|crash| crash.restarted_at);
        let has_served_since_exit =
            restarted_at.zip(snapshot.readiness_changed).is_some_and(|(restarted, changed)| {
                changed.duration_since(restarted) > SignedDuration::from_secs(1)
            });
        let exits_when_usable = was_kubelet_ready
            .then(|| snapshot.failures.exits.saturating_sub(u32::from(!has_served_since_exit)));
        let mut tracked = Self {
            snapshot: snapshot.clone(),
            probed: false,
            was_kubelet_ready,
            exits_when_usable,
            missing_mount: None,
            is_stuck: false,
            log: None,
        };
        tracked.update(snapshot);
        tracked
    }

    pub fn update(&mut self, snapshot: PodSnapshot) {
        let before = self.task();
        if snapshot.ready {
            self.was_kubelet_ready = true;
            self.exits_when_usable = Some(snapshot.failures.exits);
            self.log = None;
        }
        self.is_stuck = snapshot.failures.start_error.as_ref().is_some_and(|error| {
            let earlier =
                self.snapshot.failures.start_error.as_ref().filter(|earlier| error.continues(earlier));
            error.is_permanent()
                || earlier.is_some_and(|earlier| self.is_stuck || error.is_failed_retry_of(earlier))
        });
        self.snapshot = snapshot;
        if self.task() != before {
            self.probed = false;
            self.missing_mount = None;
        }
    }

    /// The background task that the pod needs now, if any.
    pub fn task(&self) -> Option<PodTask> {
        let PodSnapshot { ip, scheduled, terminating, may_be_running, .. } = self.snapshot;
        match ip {
            _ if terminating || self.was_kubelet_ready => None,
            Some(ip) => may_be_running.then_some(PodTask::Probe { ip, exits: self.snapshot.failures.exits }),
            None => scheduled.then_some(PodTask::Mounts),
        }
    }

    /// Applies a task's result, unless the pod has changed and no longer needs that task.
    pub fn apply_task_result(&mut self, task: PodTask, result: PodTaskResult) {
        match result {
            _ if self.task() != Some(task) => {}
            PodTaskResult::MissingMount(fault) => self.missing_mount = fault,
            PodTaskResult::Passing(passing) => {
                self.probed = passing;
                if passing {
                    self.exits_when_usable = Some(self.snapshot.failures.exits);
                    self.log = None;
                }
            }
        }
    }

    /// The checks that let us use the pod before the kubelet calls it ready, or `None` if it must wait for that.
    pub fn early_checks(&self, revision: &RevisionSpec) -> Option<Vec<Check>> {
        let readiness_spec = self.snapshot.readiness_spec.as_ref()?;
        early_checks(revision).filter(|checks| readiness_spec.matches(revision, checks))
    }

    /// What has to be found out before its fault is fully known.
    pub fn diagnosis_request(&self) -> Option<DiagnosisRequest> {
        if !self.is_down() {
            return None;
        }
        if let Some(error) = &self.snapshot.failures.start_error {
            return (!self.is_stuck && error.is_retried_silently()).then_some(DiagnosisRequest::Retry);
        }
        let Crash { exit, .. } = self.crash().filter(|crash| crash.needs_log())?;
        let is_read =
            |(read, _): &(Exit, _)| (&read.container, read.number) == (&exit.container, exit.number);
        (!self.log.as_ref().is_some_and(is_read)).then(|| DiagnosisRequest::Log(exit.clone()))
    }

    /// Applies a diagnosis, unless the pod has recovered in the meantime.
    pub fn diagnose(&mut self, diagnosis: Diagnosis) {
        match (self.diagnosis_request(), diagnosis) {
            (Some(DiagnosisRequest::Log(_)), Diagnosis::Log(exit, log)) => self.log = Some((exit, log)),
            (Some(DiagnosisRequest::Retry), Diagnosis::RetryTimedOut) => self.is_stuck = true,
            _ => {}
        }
    }

    fn phase(&self) -> Phase {
        match self.exits_when_usable {
            _ if self.snapshot.terminating => Phase::Terminating,
            _ if self.snapshot.ready => Phase::Ready,
            _ if self.probed => Phase::Probed,
            Some(_) => Phase::Unready,
            None => Phase::Starting,
        }
    }

    fn is_down(&self) -> bool {
        matches!(self.phase(), Phase::Starting | Phase::Unready)
    }

    /// The last crash, if it counts as a fault. A single crash of a pod that has served is only a restart.
    fn crash(&self) -> Option<&Crash> {
        let crash = self.snapshot.failures.crash.as_ref()?;
        let Some(exits_when_usable) = self.exits_when_usable else { return Some(crash) };
        let exits_since = self.snapshot.failures.exits.saturating_sub(exits_when_usable);
        let is_why_it_is_down = exits_since > 0 || !crash.exit.is_restarted;
        (exits_since >= 2 || crash.is_repeat() && is_why_it_is_down).then_some(crash)
    }

    fn fault(&self) -> Option<Fault> {
        let (failures, has_served) = (&self.snapshot.failures, self.exits_when_usable.is_some());
        if let Some(error) = &failures.start_error {
            return Some(error.fault(match (self.is_stuck, has_served) {
                (false, _) => FaultKind::Waiting,
                (true, false) => FaultKind::Resources,
                (true, true) => FaultKind::BackOff,
            }));
        }
        let Some(crash) = self.crash() else {
            return failures.unschedulable.clone().or_else(|| self.missing_mount.clone());
        };
        // Reporting a failed start removes the pod and its log, so a crash is not reported until its log has been
        // read. While the log of a later exit is being read, the earlier log is used, so that the fault does not
        // flap.
        let output = crash.output(self.log.as_ref().map(|(_, log)| log))?;
        Some(if has_served { crash.crash_loop(&output) } else { crash.failed_start(&output) })
    }

    pub fn instance(&self, port: u16) -> Instance {
        let snapshot = &self.snapshot;
        Instance {
            id: snapshot.id.clone(),
            name: snapshot.name.clone(),
            created: snapshot.created,
            address: snapshot.ip.map(|ip| SocketAddr::new(ip, snapshot.proxy_port.unwrap_or(port))),
            phase: self.phase(),
            scheduled: snapshot.scheduled,
            running: snapshot.running,
            draining: snapshot.draining,
            fault: self.fault().filter(|_| self.is_down()),
            doze: snapshot.doze,
            size: snapshot.size.clone(),
        }
    }
}
