//! What a back end tells the core about the instances of a Revision.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use jiff::Timestamp;
use tidegate_api::ContainerStatus;
use tidegate_proto::EndpointId;

use super::doze::{Doze, Size};

/// The instances of one Revision: a Deployment and its pods, or a group of processes.
///
/// A back end makes one, with no replicas, for every valid Revision. The core scales it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// `None` until it can be scaled, as while image tags are being resolved.
    pub scale: Option<Scale>,
    /// The images that its containers are pinned to.
    pub containers: Vec<ContainerStatus>,
    /// The images that its init containers are pinned to.
    pub init_containers: Vec<ContainerStatus>,
    /// A fault that belongs to no instance, such as an exceeded quota.
    pub fault: Option<Fault>,
    /// Every instance that exists, terminating ones included.
    pub instances: Vec<Instance>,
    /// Its [reserved](tidegate_api::Reserve) instances, which are scaled apart from the fields above.
    /// A back end makes this once they are enabled, and keeps it from then on.
    pub reserved: Option<Box<Workload>>,
    /// Set if it is a user's own workload.
    pub foreign: Option<Box<ExistingWorkload>>,
    /// The name of a KEDA ScaledObject that scales it to zero whenever no trigger is active.
    pub scaled_to_zero_by: Option<String>,
}

/// The properties of a user's own workload that affect how it is scaled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExistingWorkload {
    /// Whether it is a StatefulSet, which removes its highest ordinal first whatever the drain marks say.
    pub is_ordered: bool,
    /// An HPA or KEDA scales it.
    pub is_autoscaled: bool,
    /// The writer that last set its replica count, unless that was Tidegate.
    pub other_writer: Option<String>,
    /// The named ports of its template.
    pub ports: BTreeMap<String, u16>,
    /// A hash of its pod template, if it has one.
    pub template: Option<String>,
    /// Whether its controller says that every pod has that template.
    pub is_rolled_out: bool,
}

/// The two sizes that a Revision's instances come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// The size that the Revision's template asks for.
    Full,
    /// A small instance that runs while the Revision would otherwise be at zero.
    Reserved,
}

/// How many instances the back end has been asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scale {
    /// The count.
    pub replicas: u32,
    /// Changes whenever the count does, with a fence, and when a drain is cancelled. A write that names another version is a
    /// conflict.
    pub version: String,
}

/// A pod or a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// Its identity, never reused.
    pub id: EndpointId,
    /// What the back end calls it.
    pub name: String,
    /// When it was made.
    pub created: Timestamp,
    /// Where it listens, once that is known.
    pub address: Option<SocketAddr>,
    /// Its stage of life.
    pub phase: Phase,
    /// Whether it has been given a node. A process never is.
    pub scheduled: bool,
    /// Whether the back end says that its programs run.
    pub running: bool,
    /// The mark set by [`Action::Mark`](crate::Action), exactly as it was given. A marked instance
    /// is the first ready one to go when the count falls.
    pub draining: Option<Timestamp>,
    /// Why it does not become ready.
    pub fault: Option<Fault>,
    /// The mark set by [`Action::Doze`](crate::Action), exactly as it was given.
    pub doze: Option<Doze>,
    /// What has come of resizing it.
    pub size: Size,
}

/// The stages of an instance's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has never been ready.
    Starting,
    /// It passed our own probe and can serve, but the kubelet does not call it ready yet.
    Probed,
    /// It is ready.
    Ready,
    /// It has been ready, and is not now.
    Unready,
    /// It is being removed.
    Terminating,
}

/// Why an instance or a workload cannot serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// How it affects the Revision.
    pub kind: FaultKind,
    /// The condition's reason, such as `ExitCode1`.
    pub reason: String,
    /// The condition's message: the cause and, where known, the fix.
    pub message: String,
}

/// What a fault means for the Revision's conditions and for held requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The app crashed or cannot be found. `ContainerHealthy` is False and the start has failed.
    Container,
    /// Something that it needs is missing. `ResourcesAvailable` is False and the start has failed.
    Resources,
    /// It waits, as for a node or the kubelet's retry. `ResourcesAvailable` is False, but requests stay held.
    Waiting,
    /// It has been ready, and waits out a long back-off before its next restart. `ContainerHealthy` is False,
    /// and requests do not wait for it. It is not removed, since the back end restarts it in place.
    BackOff,
}

impl Workload {
    /// Whether it is scaled to zero, and any instances that remain are terminating.
    pub fn is_asleep(&self) -> bool {
        self.scale.as_ref().is_none_or(|scale| scale.replicas == 0)
            && !self.instances.iter().any(Instance::is_live)
    }

    pub(crate) fn tier(&self, tier: Tier) -> Option<&Self> {
        match tier {
            Tier::Full => Some(self),
            Tier::Reserved => self.reserved.as_deref(),
        }
    }

    pub(crate) fn tiers(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.reserved.as_deref())
    }

    /// The instances of both tiers, which a gateway does not tell apart.
    pub(crate) fn all_instances(&self) -> impl Iterator<Item = &Instance> {
        self.tiers().flat_map(|tier| &tier.instances)
    }

    /// Whether a reserved instance takes requests.
    pub(crate) fn serves_from_reserve(&self) -> bool {
        self.reserved
            .iter()
            .flat_map(|reserved| &reserved.instances)
            .any(|instance| instance.is_usable() && instance.draining.is_none())
    }

    /// The mark of its last instance, if that dozes.
    pub(crate) fn doze(&self) -> Option<Doze> {
        self.live().find_map(|instance| instance.doze).filter(|_| self.replicas() == 1)
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.foreign.as_ref().is_some_and(|existing| existing.is_ordered)
    }

    pub(crate) fn is_autoscaled(&self) -> bool {
        self.foreign.as_ref().is_some_and(|existing| existing.is_autoscaled)
    }

    pub(crate) fn replicas(&self) -> u32 {
        self.scale.as_ref().map_or(0, |scale| scale.replicas)
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &Instance> + Clone {
        self.instances.iter().filter(|instance| instance.is_live())
    }

    /// How many instances hold resources. One does from the moment that it is requested until it has terminated, and
    /// reserved ones count too.
    pub(crate) fn occupancy(&self) -> u32 {
        let tiers = self.tiers().map(|tier| {
            let live = tier.live().count();
            tier.replicas().max(live as u32) + (tier.instances.len() - live) as u32
        });
        tiers.fold(0, u32::saturating_add)
    }

    /// Whether the start has failed: some fault will not go away by waiting, and every instance has a fault.
    pub(crate) fn cannot_start(&self) -> bool {
        let starting = self.live().filter(|instance| instance.phase == Phase::Starting);
        let mut faults = starting.filter_map(|instance| instance.fault.as_ref()).chain(&self.fault);
        faults.any(|fault| fault.kind != FaultKind::Waiting)
            && self.live().all(|instance| instance.fault.is_some())
    }

    /// The fault of one instance, if every desired instance exists and is in a long crash-loop back-off.
    pub(crate) fn back_off(&self) -> Option<&Fault> {
        let faults = self.live().map(|instance| instance.fault.as_ref());
        let all_wait =
            faults.clone().all(|fault| fault.is_some_and(|fault| fault.kind == FaultKind::BackOff));
        let is_complete = self.replicas() > 0 && self.live().count() as u32 >= self.replicas();
        faults.flatten().next().filter(|_| all_wait && is_complete)
    }
}

impl Instance {
    /// Whether it can take requests, drain marks aside.
    pub fn is_usable(&self) -> bool {
        matches!(self.phase, Phase::Probed | Phase::Ready) && self.address.is_some()
    }

    /// Whether it counts towards the workload's replicas.
    pub fn is_live(&self) -> bool {
        self.phase != Phase::Terminating
    }

    /// Whether it has woken, but is refused its full size.
    pub(crate) fn cannot_grow(&self) -> bool {
        self.doze.is_none() && self.size.obstacle.is_some()
    }
}
