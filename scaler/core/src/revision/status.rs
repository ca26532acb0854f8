//! Builds a Revision's status and its conditions.

use std::time::Duration;

use tidegate_api::{Revision, RevisionStatus, Status};

use super::activity::{Activity, NO_TRAFFIC};
use super::context::RevisionContext;
use super::doze::{self, DOZE_READY, DOZING};
use super::health::{DEADLINE_EXCEEDED, Health};
use super::replica_conflict::{self, SCALE_CONTESTED};
use super::reserve::RESERVE_READY;
use super::template_check::{self, TEMPLATE_TRIED};
use crate::apps::revisions::is_stopped;
use crate::apps::start_state::{Stage, StartState};
use crate::apps::wake_after;
use crate::engine::View;
use crate::model::{FaultKind, Instance};
use crate::object::conditions::{ACTIVE, ConditionState, Conditions, HasStatus, READY};

const RESOURCES_AVAILABLE: &str = "ResourcesAvailable";
const CONTAINER_HEALTHY: &str = "ContainerHealthy";
/// The reason of `Active` while every instance waits out a long back-off.
pub(crate) const BACK_OFF: &str = "BackOff";
/// The reason of `Active` while it waits for the units of its capacity group.
pub(crate) const WAITING_FOR_CAPACITY: &str = "WaitingForCapacity";
const MIN_REPORTED_DRAIN: Duration = Duration::from_secs(1);

/// The status of a Revision that has no workload, either not yet or because validation gave this `refusal`.
pub(super) fn without_workload(
    view: &View,
    revision: &Revision,
    refusal: Option<ConditionState>,
) -> RevisionStatus {
    let old = revision.status.clone().unwrap_or_default();
    let start_state = StartState::from_status(revision);
    if refusal.is_none() && !old.common.conditions.is_empty() {
        return old;
    }
    let common = Conditions::after(revision.common(), view.now)
        .require(RESOURCES_AVAILABLE, refusal.unwrap_or_else(deploying))
        .require(CONTAINER_HEALTHY, deploying())
        .info(ACTIVE, deploying())
        .stopped(is_stopped(view, revision))
        .aggregate(&revision.metadata);
    RevisionStatus { common: Status { annotations: start_state.annotations(), ..common }, ..old }
}

/// The status of a Revision that has a workload. `reserve` is its `ReserveReady` condition.
pub(super) fn with_workload(
    context: &RevisionContext,
    activity: &Activity,
    health: &Health,
    wanted: u32,
    reserve: Option<ConditionState>,
) -> RevisionStatus {
    let RevisionContext { revision, workload, .. } = context;
    let (resources, container) = requirements(context, activity, health);
    let unverified = health.start_state.stage == Stage::Unverified && resources.is_ok() && container.is_ok();
    let conditions = Conditions::after(revision.common(), context.view.now)
        .require(RESOURCES_AVAILABLE, resources)
        .require(CONTAINER_HEALTHY, container)
        .info(ACTIVE, active(context, activity, health, wanted))
        .info_if(RESERVE_READY, reserve)
        .info_if(DOZING, doze::dozing_condition(context, wanted))
        .info_if(DOZE_READY, doze::ready_condition(context))
        .info_if(
            TEMPLATE_TRIED,
            template_check::condition(context, activity.started_with.as_deref(), health.start_state),
        )
        .info_if(
            SCALE_CONTESTED,
            replica_conflict::with_keda(workload).or_else(|| activity.conflict.condition(context.view)),
        )
        .stopped(context.stopped);
    let common = match unverified {
        true => conditions.with_ready(never_started(), &revision.metadata),
        false => conditions.aggregate(&revision.metadata),
    };

    let old = revision.status.clone().unwrap_or_default();
    // Stored digests are kept while the workload has none, so that a recreated workload runs the same images.
    let pinned = |new: &Vec<_>, old| if new.is_empty() { old } else { new.clone() };
    RevisionStatus {
        common: Status { annotations: health.start_state.annotations(), ..common },
        container_statuses: pinned(&workload.containers, old.container_statuses),
        init_container_statuses: pinned(&workload.init_containers, old.init_container_statuses),
        actual_replicas: i32::try_from(context.usable()).ok(),
        desired_replicas: i32::try_from(wanted).ok(),
        log_url: None,
    }
}

/// `ResourcesAvailable` and `ContainerHealthy`.
fn requirements(
    context: &RevisionContext,
    activity: &Activity,
    health: &Health,
) -> (ConditionState, ConditionState) {
    let stored = |name| ConditionState::stored(context.revision.common(), name);
    let (resources, container) = match health.start_state.stage {
        Stage::Deploying if context.stopped => {
            let waiting = ConditionState::pending("Stopped", "It is started once it is resumed.");
            (waiting.clone(), waiting)
        }
        Stage::Deploying if context.workload.scale.is_none() => {
            (ConditionState::pending("ResolvingDigests", ""), deploying())
        }
        Stage::Deploying if let Some(message) = activity.waits_for_capacity() => {
            let waiting = ConditionState::pending(WAITING_FOR_CAPACITY, message);
            (waiting.clone(), waiting)
        }
        Stage::Deploying => (deploying(), deploying()),
        Stage::Unverified => (ConditionState::ok(), never_started()),
        Stage::Verified => (ConditionState::ok(), ConditionState::ok()),
    };
    match &health.fault {
        Some(fault) if matches!(fault.kind, FaultKind::Container | FaultKind::BackOff) => {
            (resources, ConditionState::failed(&fault.reason, &fault.message))
        }
        Some(fault) => (ConditionState::failed(&fault.reason, &fault.message), container),
        // The cause of a failed start stays in the status until a start succeeds.
        None if health.start_state.failure.is_some() => {
            (stored(RESOURCES_AVAILABLE), stored(CONTAINER_HEALTHY))
        }
        // A Revision that failed under Knative, and will not be started again, keeps Knative's conditions.
        None if health.start_state.stage == Stage::Deploying
            && !context.should_start()
            && stored(READY).is_failed() =>
        {
            (stored(RESOURCES_AVAILABLE), stored(CONTAINER_HEALTHY))
        }
        None => (resources, container),
    }
}

fn active(context: &RevisionContext, activity: &Activity, health: &Health, wanted: u32) -> ConditionState {
    let period = activity.period.as_ref();
    let running = context.demand.total() - context.demand.held;
    // Most drains end within a second, and reporting those would only cause status writes.
    let lingers = |instance: &Instance| {
        instance.draining.is_some_and(|mark| context.view.has_elapsed(mark, MIN_REPORTED_DRAIN))
    };
    if wanted == 0 && running > 0 && context.live().any(lingers) {
        let requests = if running == 1 {
            "1 request or stream".into()
        } else {
            format!("{running} requests or streams")
        };
        let limit = context.limits.drain_timeout.as_secs_f64();
        ConditionState::failed(
            "Draining",
            format!("It is finishing {requests}, for at most {limit}s in all."),
        )
    } else if context.stopped {
        ConditionState::failed("Stopped", "It is stopped, and traffic does not wake it.")
    } else if let Some(message) =
        activity.waits_for_capacity().filter(|_| wanted == 0 || context.replicas() == 0)
    {
        ConditionState::pending(WAITING_FOR_CAPACITY, message)
    } else if health.start_state.failure.is_some() && wanted == 0 {
        let timed_out = ConditionState::stored(context.revision.common(), RESOURCES_AVAILABLE).reason
            == DEADLINE_EXCEEDED;
        ConditionState::failed(
            if timed_out { "TimedOut" } else { "StartFailed" },
            "It could not start, and will be tried again.",
        )
    } else if wanted > 0 && context.workload.back_off().is_some() {
        ConditionState::failed(
            BACK_OFF,
            "It waits out a back-off, and requests are refused until its next restart.",
        )
    } else if wanted > 0
        && context.replicas() == 0
        && let Some(waiting) = wake_after::condition(context.view, context.revision)
    {
        waiting
    } else if wanted == 0 || period.is_some_and(|period| period.idle_since.is_some() || period.has_been_idle)
    {
        ConditionState::failed(NO_TRAFFIC, "It is not receiving traffic.")
    } else if period.is_some_and(|period| period.active_since.is_some()) {
        ConditionState::ok()
    } else if health.start_state.stage == Stage::Deploying {
        deploying()
    } else {
        ConditionState::pending("Queued", "Requests are held while it starts.")
    }
}

fn deploying() -> ConditionState {
    ConditionState::pending("Deploying", "")
}

fn never_started() -> ConditionState {
    ConditionState::ok_because(
        "Unverified",
        "Its initial scale is 0, so nothing shows yet that it can start.",
    )
}
