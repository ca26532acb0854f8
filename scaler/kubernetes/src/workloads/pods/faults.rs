//! Extracts from a pod's status the reasons why it is not serving.

use k8s_openapi::api::core::v1::PodStatus;
use tidegate_core::{Fault, FaultKind};

use super::crash::{Crash, exits};
use super::start_error::StartError;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodFailures {
    /// How many times its regular containers have exited.
    pub exits: u32,
    /// The last exit of a container that is not ready.
    pub crash: Option<Crash>,
    /// What keeps the kubelet from starting a container.
    pub start_error: Option<StartError>,
    /// Why it has no node.
    pub unschedulable: Option<Fault>,
}

impl PodFailures {
    pub fn from_status(status: &PodStatus) -> Self {
        let containers = status.container_statuses.iter().flatten();
        // An init container that has done its job counts as ready.
        let inits = status.init_container_statuses.iter().flatten();
        let unready = inits.chain(containers.clone()).filter(|container| !container.ready);
        Self {
            exits: containers.map(exits).sum(),
            // Prefer a container that is still down to one that has been restarted.
            crash: unready.clone().filter_map(Crash::from_status).min_by_key(|crash| crash.exit.is_restarted),
            start_error: unready
                .filter_map(StartError::from_status)
                .min_by_key(|error| !error.is_permanent()),
            unschedulable: unschedulable(status),
        }
    }
}

fn unschedulable(status: &PodStatus) -> Option<Fault> {
    let mut conditions = status.conditions.iter().flatten();
    let refusal =
        conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")?;
    Some(Fault {
        kind: FaultKind::Waiting,
        reason: refusal.reason.clone().unwrap_or_else(|| "Unschedulable".into()),
        message: refusal.message.clone().unwrap_or_default(),
    })
}
