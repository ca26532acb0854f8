//! Dozing: the last instance of an idle Revision stays and shrinks in place, instead of being removed.
//!
//! The gateways are not told, since a dozing instance takes requests like any other. So a late or lost write can only
//! leave an instance at the wrong size, until the next run corrects it.

use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::Class;

use super::activity::Activity;
use super::context::RevisionContext;
use crate::apps::start_state::{Stage, StartState};
use crate::apps::wake_with;
use crate::engine::View;
use crate::model::{Action, Doze, Instance, Obstacle, Paging, Phase};
use crate::object::conditions::ConditionState;
use crate::time::elapsed;

pub(crate) const DOZING: &str = "Dozing";
pub(crate) const DOZE_READY: &str = "DozeReady";

/// How often a resize that was carried out only in part, such as one over a quota, is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// An instance that cannot grow back is replaced only if it still gets requests after this long. Replacing it loses
/// what it has in memory, which one short visit does not justify.
const REPLACE_AFTER: Duration = Duration::from_secs(10);
/// A dozing instance's memory request is a multiple of this.
const MEMORY_STEP: u64 = 8 << 20;

/// Whether an idle Revision keeps its last instance.
pub(super) fn keeps_last_instance(context: &RevisionContext, start_state: StartState) -> bool {
    let RevisionContext { view, key, sleep, scaling, workload, .. } = context;
    let may_stay = scaling.class == Class::Kpa
        && start_state.stage != Stage::Deploying
        && start_state.failure.is_none()
        && !(context.stopped || context.retired || context.bounds.ceiling == 0);
    let Some(doze) = workload.doze() else { return may_stay && sleep.dozes };
    let has_dozed_enough = sleep.doze_for.is_some_and(|limit| view.has_elapsed(doze.since, limit))
        && !wake_with::must_keep_running(view, key);
    // It dozes on while a gateway is silent, but that gateway may be using it. So its removal takes a whole window.
    let is_unused = || {
        context
            .gateways
            .gapless_since(view)
            .is_some_and(|since| view.has_elapsed(since, context.quiet_window()))
    };
    may_stay && !((has_dozed_enough || !sleep.dozes) && is_unused())
}

/// Adds one to `needed` while an instance that cannot grow back waits for a full-size one to replace it.
pub(super) fn with_replacement(context: &RevisionContext, activity: &mut Activity, needed: u32) -> u32 {
    let RevisionContext { view, workload, .. } = context;
    let is_stuck = context.sleep.dozes && needed > 0 && context.live().any(Instance::cannot_grow);
    let Some(period) = &mut activity.period else { return needed };
    period.undersized_since = is_stuck.then(|| period.undersized_since.unwrap_or(view.now));
    let is_in_use = (period.undersized_since.zip(period.last_request))
        .is_some_and(|(since, request)| elapsed(since, request) >= REPLACE_AFTER);
    let may_run_twice = !workload.is_ordered()
        && !workload.is_autoscaled()
        && !context.live().any(|instance| instance.size.has_volume_claim);
    let full_size =
        context.live().filter(|instance| instance.phase == Phase::Ready && !instance.cannot_grow());
    if is_in_use && may_run_twice && (full_size.count() as u32) < needed {
        context.capped(needed + 1).min(context.bounds.ceiling).max(needed)
    } else {
        needed
    }
}

/// The writes that make instances doze or wake. `is_idle` says that the Revision needs no instance, and `stays` that
/// it keeps its last one all the same.
pub(super) fn reconcile(
    context: &RevisionContext,
    activity: &mut Activity,
    is_idle: bool,
    stays: bool,
) -> Vec<Action> {
    let view = context.view;
    let is_alone = context.replicas() == 1 && context.live().count() == 1;
    let mut actions = Vec::new();
    for instance in context.live() {
        let keeping = activity.busy.keeping(instance);
        let doze = match instance.doze {
            // One that is about to be removed stays as it is. So does one that a new leader has yet to hear from.
            Some(doze)
                if is_idle && instance.is_usable() && keeping.is_none_or(|busy| busy.answer.is_none()) =>
            {
                Some(doze)
            }
            None if stays && is_alone && is_in_service(instance) && keeping.is_none() => {
                Some(Doze::new(view.now))
            }
            _ => None,
        };
        let doze = doze.map(|doze| Doze {
            // An HPA measures use as a share of the requests, so smaller ones would make it add pods.
            keeps_requests: context.workload.is_autoscaled(),
            memory_request: memory_request(view, instance, doze),
            ..doze
        });
        let is_retry_due = || activity.last_resize.is_none_or(|at| view.has_elapsed(at, RETRY_INTERVAL));
        if doze != instance.doze || instance.size.is_unfinished && is_retry_due() {
            let (revision, name) = (context.key.clone(), instance.name.clone());
            actions.push(Action::Doze { revision, instance: instance.id.clone(), name, doze });
        }
    }
    if !actions.is_empty() {
        activity.last_resize = Some(view.now);
    }
    actions
}

fn is_in_service(instance: &Instance) -> bool {
    instance.phase == Phase::Ready && instance.draining.is_none()
}

/// The request always covers the memory that is still resident, so that the node is not overcommitted. It falls only
/// by half or more, to keep small changes from causing writes.
fn memory_request(view: &View, instance: &Instance, doze: Doze) -> Option<u64> {
    if view.paging(&instance.id).is_none() {
        return doze.memory_request;
    }
    let (resident, _) = paged_out(view, instance, doze.since).filter(|(_, freed)| *freed > 0)?;
    let with_margin = resident.saturating_add(resident / 4).max(1).checked_next_multiple_of(MEMORY_STEP)?;
    let still_fits = |request: &u64| *request >= resident && *request / 2 < with_margin;
    doze.memory_request.filter(still_fits).or(Some(with_margin))
}

/// The resident and the freed bytes of an instance that has been paged out during the doze which began at `since`.
pub(crate) fn paged_out(view: &View, instance: &Instance, since: Timestamp) -> Option<(u64, u64)> {
    match view.paging(&instance.id)? {
        Paging::PagedOut { since: measured, resident, freed } if *measured == since => {
            Some((*resident, *freed))
        }
        _ => None,
    }
}

/// The `Dozing` condition, which is absent unless it is True.
pub(super) fn dozing_condition(context: &RevisionContext, wanted: u32) -> Option<ConditionState> {
    let message = "Its last instance dozes, and takes the next request at once.";
    context.workload.doze().filter(|_| wanted > 0).map(|_| ConditionState::ok_because("", message))
}

/// The `DozeReady` condition, which is absent unless something is in the way.
pub(super) fn ready_condition(context: &RevisionContext) -> Option<ConditionState> {
    let obstacle = |instance: &Instance| {
        let of_paging = || match context.view.paging(&instance.id) {
            Some(Paging::Impossible(obstacle)) if instance.doze.is_some() => Some(obstacle.clone()),
            _ => None,
        };
        let of_autoscaler = || {
            let message = "Its requests stay as they are, because its HPA measures use as a share of them.";
            instance.doze.filter(|doze| doze.keeps_requests).map(|_| Obstacle::new("Autoscaled", message))
        };
        instance.size.obstacle.clone().or_else(of_paging).or_else(of_autoscaler)
    };
    let Obstacle { reason, message } = context.live().filter(|_| context.sleep.dozes).find_map(obstacle)?;
    Some(ConditionState::failed(&reason, message))
}
