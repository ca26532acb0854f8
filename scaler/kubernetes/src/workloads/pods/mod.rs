//! A pod as an instance: what Kubernetes says of it, joined with what we have seen ourselves.

mod early;
mod faults;
mod mounts;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::ObjectMeta;
use tidegate_api::{is_local, keys};
use tidegate_core::{Fault, Instance, Phase, Tier};
use tidegate_proto::EndpointId;

pub(super) use self::early::{early_checks, probe};
use self::faults::Troubles;
pub(super) use self::mounts::watch_mounts;

/// Annotation: when the pod's drain began.
pub(super) const DRAINING: &str = "tidegate.dev/draining";

pub(super) fn mark_of(pod: &ObjectMeta) -> Option<Timestamp> {
    keys::annotation(pod, DRAINING)?.parse().ok()
}

/// The little that we keep of a pod.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seen {
    pub id: EndpointId,
    pub revision_uid: String,
    pub tier: Tier,
    name: String,
    created: Timestamp,
    ip: Option<IpAddr>,
    scheduled: bool,
    running: bool,
    ready: bool,
    /// Its Ready condition has changed since it started, so it was True once.
    lost_readiness: bool,
    terminating: bool,
    draining: Option<Timestamp>,
    /// Nothing that the kubelet has said rules out that all its containers run.
    may_be_running: bool,
    troubles: Troubles,
}

/// A pod and its history.
#[derive(Debug)]
pub(super) struct Tracked {
    pub seen: Seen,
    /// Our own probe passes.
    probed: bool,
    /// The kubelet has called it ready, and decides from then on.
    confirmed: bool,
    /// How often its containers had ended when it last became able to serve.
    served_after: Option<u32>,
    missing_mount: Option<Fault>,
}

/// What a pod needs us to look into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Errand {
    /// Whether it can serve already. A crash makes this a new errand.
    Probe { ip: IpAddr, exits: u32 },
    /// Whether its volumes keep it from starting.
    Mounts,
}

/// What an errand found.
#[derive(Debug)]
pub(super) enum Finding {
    Passing(bool),
    MissingMount(Option<Fault>),
}

impl Seen {
    /// A Revision's pod.
    pub fn of(pod: &Pod) -> Option<Self> {
        let owner = |label, tier| Some((keys::label(&pod.metadata, label)?.to_owned(), tier));
        let (revision_uid, tier) =
            owner(keys::REVISION_UID, Tier::Full).or_else(|| owner(keys::RESERVED_FOR, Tier::Reserved))?;
        Some(Self { revision_uid, tier, ..Self::of_any(pod)? })
    }

    /// `None` for a pod that has ended for good. It lingers, but counts for nothing.
    pub fn of_any(pod: &Pod) -> Option<Self> {
        let (meta, none) = (&pod.metadata, PodStatus::default());
        let status = pod.status.as_ref().unwrap_or(&none);
        if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
            return None;
        }
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        let changed = ready.and_then(|ready| ready.last_transition_time.as_ref());
        let containers = status.container_statuses.as_deref().unwrap_or_default();
        let running =
            containers.iter().all(|it| it.state.as_ref().is_some_and(|state| state.running.is_some()));
        let troubles = Troubles::of(status);
        let alone = pod.spec.as_ref().is_some_and(|spec| spec.containers.len() == 1);
        Some(Self {
            id: EndpointId::new(meta.uid.clone()?),
            revision_uid: String::new(),
            tier: Tier::Full,
            name: meta.name.clone()?,
            created: meta.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()).filter(|&ip| !is_local(ip)),
            scheduled: pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()),
            running: running && !containers.is_empty(),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            lost_readiness: changed.zip(status.start_time.as_ref()).is_some_and(|(changed, began)| {
                changed.0.duration_since(began.0) > SignedDuration::from_secs(1)
            }),
            terminating: meta.deletion_timestamp.is_some(),
            draining: mark_of(meta),
            // A lone container's open port is proof enough, and comes before the kubelet's word.
            may_be_running: (running && !containers.is_empty()) || (alone && troubles.exits == 0),
            troubles,
        })
    }
}

impl Tracked {
    pub fn new(seen: Seen) -> Self {
        let confirmed = seen.lost_readiness;
        let served_after = confirmed.then(|| seen.troubles.exits.saturating_sub(1));
        let mut tracked =
            Self { seen: seen.clone(), probed: false, confirmed, served_after, missing_mount: None };
        tracked.update(seen);
        tracked
    }

    pub fn update(&mut self, seen: Seen) {
        let before = self.errand();
        if seen.ready {
            (self.confirmed, self.served_after) = (true, Some(seen.troubles.exits));
        }
        self.seen = seen;
        if self.errand() != before {
            (self.probed, self.missing_mount) = (false, None);
        }
    }

    pub fn errand(&self) -> Option<Errand> {
        let Seen { ip, scheduled, terminating, may_be_running, .. } = self.seen;
        match ip {
            _ if terminating || self.confirmed => None,
            Some(ip) => may_be_running.then_some(Errand::Probe { ip, exits: self.seen.troubles.exits }),
            None => scheduled.then_some(Errand::Mounts),
        }
    }

    /// Takes a finding, unless the pod has moved on since its errand began.
    pub fn learn(&mut self, errand: Errand, finding: Finding) {
        match finding {
            _ if self.errand() != Some(errand) => {}
            Finding::MissingMount(fault) => self.missing_mount = fault,
            Finding::Passing(passing) => {
                self.probed = passing;
                if passing {
                    self.served_after = Some(self.seen.troubles.exits);
                }
            }
        }
    }

    pub fn instance(&self, port: u16) -> Instance {
        let seen = &self.seen;
        let phase = match self.served_after {
            _ if seen.terminating => Phase::Terminating,
            _ if seen.ready => Phase::Ready,
            _ if self.probed => Phase::Probed,
            Some(_) => Phase::Unready,
            None => Phase::Starting,
        };
        let fault = matches!(phase, Phase::Starting | Phase::Unready)
            .then(|| seen.troubles.fault(self.served_after).or_else(|| self.missing_mount.clone()));
        Instance {
            id: seen.id.clone(),
            name: seen.name.clone(),
            created: seen.created,
            address: seen.ip.map(|ip| SocketAddr::new(ip, port)),
            phase,
            scheduled: seen.scheduled,
            running: seen.running,
            draining: seen.draining,
            fault: fault.flatten(),
        }
    }
}
