//! A Revision's status.

use std::time::Duration;

use tidegate_api::{Revision, RevisionStatus, Status};

use super::activity::Activity;
use super::context::Facts;
use super::health::{DEADLINE_EXCEEDED, Health};
use super::replica_conflict::{self, SCALE_CONTESTED};
use super::reserve::RESERVE_READY;
use crate::apps::revisions::is_stopped;
use crate::apps::start_state::{Record, Stage};
use crate::engine::View;
use crate::model::{FaultKind, Instance};
use crate::object::conditions::{Conditions, READY, Reporting, Verdict};

const RESOURCES_AVAILABLE: &str = "ResourcesAvailable";
const CONTAINER_HEALTHY: &str = "ContainerHealthy";
pub(crate) const ACTIVE: &str = "Active";
/// The reason of `Active` while every instance waits out a long back-off.
pub(crate) const BACK_OFF: &str = "BackOff";
const NOTABLE: Duration = Duration::from_secs(1);

/// The back end has made nothing for it: not yet, or because of `refusal`.
pub(super) fn without_workload(view: &View, revision: &Revision, refusal: Option<Verdict>) -> RevisionStatus {
    let old = revision.status.clone().unwrap_or_default();
    let record = Record::of(revision);
    if refusal.is_none() && !old.common.conditions.is_empty() {
        return old;
    }
    let common = Conditions::after(revision.common(), view.now)
        .require(RESOURCES_AVAILABLE, refusal.unwrap_or_else(deploying))
        .require(CONTAINER_HEALTHY, deploying())
        .inform(ACTIVE, deploying())
        .stopped(is_stopped(view, revision))
        .sum_up(&revision.metadata);
    RevisionStatus { common: Status { annotations: record.annotations(), ..common }, ..old }
}

pub(super) fn of(
    facts: &Facts,
    activity: &Activity,
    health: &Health,
    wanted: u32,
    reserve: Option<Verdict>,
) -> RevisionStatus {
    let Facts { revision, workload, .. } = facts;
    let (resources, container) = requirements(facts, health);
    let unverified = health.record.stage == Stage::Unverified && resources.is_ok() && container.is_ok();
    let conditions = Conditions::after(revision.common(), facts.view.now)
        .require(RESOURCES_AVAILABLE, resources)
        .require(CONTAINER_HEALTHY, container)
        .inform(ACTIVE, active(facts, activity, health, wanted))
        .inform_if(RESERVE_READY, reserve)
        .inform_if(
            SCALE_CONTESTED,
            replica_conflict::with_keda(workload).or_else(|| activity.contest.verdict(facts.view)),
        )
        .stopped(facts.stopped);
    let common = match unverified {
        true => conditions.with_ready(never_started(), &revision.metadata),
        false => conditions.sum_up(&revision.metadata),
    };

    let old = revision.status.clone().unwrap_or_default();
    // Digests outlive the workload, so that one made again runs the same images.
    let pinned = |new: &Vec<_>, old| if new.is_empty() { old } else { new.clone() };
    RevisionStatus {
        common: Status { annotations: health.record.annotations(), ..common },
        container_statuses: pinned(&workload.containers, old.container_statuses),
        init_container_statuses: pinned(&workload.init_containers, old.init_container_statuses),
        actual_replicas: i32::try_from(facts.usable()).ok(),
        desired_replicas: i32::try_from(wanted).ok(),
        log_url: None,
    }
}

/// `ResourcesAvailable` and `ContainerHealthy`.
fn requirements(facts: &Facts, health: &Health) -> (Verdict, Verdict) {
    let stored = |name| Verdict::stored(facts.revision.common(), name);
    let (resources, container) = match health.record.stage {
        Stage::Deploying if facts.stopped => {
            let waiting = Verdict::pending("Stopped", "It is started once it is resumed.");
            (waiting.clone(), waiting)
        }
        Stage::Deploying if facts.workload.scale.is_none() => {
            (Verdict::pending("ResolvingDigests", ""), deploying())
        }
        Stage::Deploying => (deploying(), deploying()),
        Stage::Unverified => (Verdict::ok(), never_started()),
        Stage::Verified => (Verdict::ok(), Verdict::ok()),
    };
    match &health.fault {
        Some(fault) if matches!(fault.kind, FaultKind::Container | FaultKind::BackOff) => {
            (resources, Verdict::failed(&fault.reason, &fault.message))
        }
        Some(fault) => (Verdict::failed(&fault.reason, &fault.message), container),
        // The cause of a failed start stays on show until a start succeeds.
        None if health.record.failure.is_some() => (stored(RESOURCES_AVAILABLE), stored(CONTAINER_HEALTHY)),
        // So does Knative's verdict on a Revision that will not be tried again.
        None if health.record.stage == Stage::Deploying && !facts.matters() && stored(READY).is_failed() => {
            (stored(RESOURCES_AVAILABLE), stored(CONTAINER_HEALTHY))
        }
        None => (resources, container),
    }
}

fn active(facts: &Facts, activity: &Activity, health: &Health, wanted: u32) -> Verdict {
    let spell = activity.spell.as_ref();
    let running = facts.demand.total() - facts.demand.held;
    // Most drains are over sooner than anyone could read of them.
    let lingers =
        |instance: &Instance| instance.draining.is_some_and(|mark| facts.view.has_waited(mark, NOTABLE));
    if wanted == 0 && running > 0 && facts.live().any(lingers) {
        let requests = if running == 1 {
            "1 request or stream".into()
        } else {
            format!("{running} requests or streams")
        };
        let limit = facts.limits.drain_timeout.as_secs_f64();
        Verdict::failed("Draining", format!("It is finishing {requests}, for at most {limit}s in all."))
    } else if facts.stopped {
        Verdict::failed("Stopped", "It is stopped, and traffic does not wake it.")
    } else if health.record.failure.is_some() && wanted == 0 {
        let timed_out =
            Verdict::stored(facts.revision.common(), RESOURCES_AVAILABLE).reason == DEADLINE_EXCEEDED;
        Verdict::failed(
            if timed_out { "TimedOut" } else { "StartFailed" },
            "It could not start, and will be tried again.",
        )
    } else if wanted > 0 && facts.workload.back_off().is_some() {
        Verdict::failed(BACK_OFF, "It waits out a back-off, and requests are refused until its next restart.")
    } else if wanted == 0 || spell.is_some_and(|spell| spell.idle_since.is_some()) {
        Verdict::failed("NoTraffic", "It is not receiving traffic.")
    } else if spell.is_some_and(|spell| spell.active_since.is_some()) {
        Verdict::ok()
    } else if health.record.stage == Stage::Deploying {
        deploying()
    } else {
        Verdict::pending("Queued", "Requests are held while it starts.")
    }
}

fn deploying() -> Verdict {
    Verdict::pending("Deploying", "")
}

fn never_started() -> Verdict {
    Verdict::ok_because("Unverified", "Its initial scale is 0, so nothing shows yet that it can start.")
}
