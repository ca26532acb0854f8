//! Reading from a pod's status why it does not serve.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodStatus};
use tidegate_core::{Fault, FaultKind};

/// The reasons for waiting that more waiting will not mend.
const STUCK: &[&str] = &[
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

/// How much of the end of a termination message is kept, in bytes.
const MOST_QUOTED: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Troubles {
    /// How often its regular containers have ended.
    pub exits: u32,
    /// The last end of a container that has not been ready since.
    crash: Option<Fault>,
    /// What keeps a container from being started at all.
    obstacle: Option<Fault>,
}

impl Troubles {
    pub fn of(status: &PodStatus) -> Self {
        let containers = status.container_statuses.iter().flatten();
        // An init container that has done its job counts as ready.
        let inits = status.init_container_statuses.iter().flatten();
        let unready = inits.chain(containers.clone()).filter(|container| !container.ready);
        Self {
            exits: containers.map(exits).sum(),
            crash: unready.clone().find_map(last_end).map(crash),
            obstacle: unready.clone().find_map(stuck).or_else(|| unschedulable(status)),
        }
    }

    /// `served_after` is the count of exits when the pod last served. One exit since then is a
    /// restart; a second means that the restart failed.
    pub fn fault(&self, served_after: Option<u32>) -> Option<Fault> {
        let looping = served_after.is_none_or(|before| self.exits >= before + 2);
        self.obstacle.clone().or_else(|| self.crash.clone().filter(|_| looping))
    }
}

fn exits(container: &ContainerStatus) -> u32 {
    let running = container.state.as_ref().is_some_and(|state| state.running.is_some());
    u32::try_from(container.restart_count).unwrap_or(0) + u32::from(!running && last_end(container).is_some())
}

fn last_end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    [&container.state, &container.last_state]
        .into_iter()
        .flatten()
        .find_map(|state| state.terminated.as_ref())
}

fn crash(end: &ContainerStateTerminated) -> Fault {
    let said = end.message.as_deref().unwrap_or_default().trim();
    let said = &said[said.ceil_char_boundary(said.len().saturating_sub(MOST_QUOTED))..];
    let message = match (end.reason.as_deref(), said) {
        (Some("OOMKilled"), _) => format!("Container failed with: OOMKilled; raise its memory limit. {said}"),
        (_, "") => format!("Container failed with: exit code {}, and no output", end.exit_code),
        _ => format!("Container failed with: {said}"),
    };
    Fault { kind: FaultKind::Container, reason: format!("ExitCode{}", end.exit_code), message }
}

fn stuck(container: &ContainerStatus) -> Option<Fault> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.clone().filter(|reason| STUCK.contains(&reason.as_str()))?;
    Some(Fault {
        kind: FaultKind::Resources,
        message: waiting.message.clone().unwrap_or_else(|| reason.clone()),
        reason,
    })
}

fn unschedulable(status: &PodStatus) -> Option<Fault> {
    let mut conditions = status.conditions.iter().flatten();
    let refusal = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False")?;
    Some(Fault {
        kind: FaultKind::Waiting,
        reason: refusal.reason.clone().unwrap_or_else(|| "Unschedulable".into()),
        message: refusal.message.clone().unwrap_or_default(),
    })
}
