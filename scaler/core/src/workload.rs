//! What a back end tells the core about the instances of a Revision.

use std::net::SocketAddr;

use jiff::Timestamp;
use tidegate_api::ContainerStatus;
use tidegate_proto::EndpointId;

/// The instances of one Revision: a Deployment and its pods, or a group of processes.
///
/// A back end makes one, with no replicas, for every valid Revision. The core scales it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// `None` until it can be scaled, as while image tags are being resolved.
    pub scale: Option<Scale>,
    /// The images that its containers are pinned to.
    pub containers: Vec<ContainerStatus>,
    /// Likewise for its init containers.
    pub init_containers: Vec<ContainerStatus>,
    /// Trouble that belongs to no instance, such as an exceeded quota.
    pub fault: Option<Fault>,
    /// Every instance that exists, terminating ones included.
    pub instances: Vec<Instance>,
}

/// How many instances the back end has been asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scale {
    /// The count.
    pub replicas: u32,
    /// Changes whenever the count does, and when a drain is cancelled. A write that names another version is a conflict.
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
    /// How far it has come.
    pub phase: Phase,
    /// The mark set by [`Action::Mark`](crate::Action), exactly as it was given. A marked instance
    /// is the first ready one to go when the count falls.
    pub draining: Option<Timestamp>,
    /// Why it does not become ready.
    pub fault: Option<Fault>,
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
    /// What follows from it.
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
    /// It waits, as for a node. `ResourcesAvailable` is False, but requests stay held.
    Waiting,
}

impl Workload {
    /// Whether it has no instances but terminating ones, and is asked for none.
    pub fn is_asleep(&self) -> bool {
        self.scale.as_ref().is_none_or(|scale| scale.replicas == 0)
            && !self.instances.iter().any(Instance::is_live)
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
}
