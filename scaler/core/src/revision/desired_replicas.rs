//! How many instances a Revision should have.

use std::time::Duration;

use tidegate_api::{Class, Scaling};

use super::activity::{ActivePeriod, Activity};
use super::context::RevisionContext;
use super::template_check;
use crate::apps::start_state::{Stage, StartState};
use crate::apps::{lookup, wake_after, wake_with};
use crate::replicas::{REPORT_AGE, SILENT_AFTER};
use crate::time::elapsed;

/// How long the instance that verified a new Revision waits for a first request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(3);

/// The number of full-size instances to ask for. `start_state` is the new state, which is about to be stored.
pub(super) fn wanted(context: &RevisionContext, activity: &mut Activity, start_state: StartState) -> u32 {
    let RevisionContext { view, scaling, demand, .. } = context;
    let replicas = context.replicas();
    if context.stopped {
        return 0;
    }
    let needed =
        context.needed || replicas == 0 && (is_waking(context) || template_check::untried(context).is_some());
    let asked_for = demand.held > 0 || needed || activity.has_load_on_reserve(context);
    // A failure counts only once it is stored, because gateways refuse requests from then on. Scaling to zero earlier
    // would leave held requests to wake the Revision again at once.
    let failure = context.start_state.failure.filter(|_| start_state.failure.is_some());
    if let Some(failure) = failure {
        if failure.is_refusing(view) {
            return if scaling.class == Class::Other { replicas } else { 0 };
        }
        if replicas == 0 && !asked_for && !(context.should_start() && failure.is_retry_due(view)) {
            return 0;
        }
    }

    let floor = match start_state.stage {
        Stage::Deploying if context.should_start() => context.initial(),
        _ => context.min(),
    };
    // A retired Revision's running requests do not keep it up. Its drain waits for them, for at most the drain
    // timeout.
    let requested = if context.retired { demand.held > 0 } else { demand.total() > 0 };
    let floor = floor
        .max(context.bounds.floor)
        .max(u32::from(requested || needed || failure.is_some() && context.should_start()));
    match scaling.class {
        Class::Kpa => {
            context.capped(autoscaled(context, activity, floor).max(floor)).min(context.bounds.ceiling)
        }
        Class::Hpa if floor == 0 && !context.reachable => 0,
        // An HPA cannot scale to or from zero, so we do both for it.
        Class::Hpa if replicas == 0 => floor.max(1),
        Class::Other if replicas == 0 && (asked_for || start_state.stage == Stage::Deploying) => floor,
        Class::Hpa | Class::Other => replicas,
    }
}

/// Whether a wake is waiting for a dependency. Like any other wake, it goes on after its callers have left.
fn is_waking(context: &RevisionContext) -> bool {
    let RevisionContext { view, revision, limits, .. } = context;
    wake_after::waiting_since(revision)
        .is_some_and(|since| !view.has_elapsed(since, limits.progress_deadline))
        && !context.retired
        && wake_with::stopped_for(view, revision).is_none()
}

/// Whether the last instance of an idle Revision stays for slow passive requests, such as an upload.
///
/// A drain would wait for them too, but would turn new passive requests away from an instance that still runs. Only
/// those count that were running when the wait began, or a steady flow of them would keep the Revision awake.
pub(super) fn waits_for_passive_requests(
    context: &RevisionContext,
    activity: &mut Activity,
    is_leaving: bool,
) -> bool {
    let RevisionContext { view, demand, limits, .. } = context;
    let Some(period) = &mut activity.period else { return false };
    let since = period.waits_for_passive_since.take().unwrap_or(view.now);
    period.waits_for_passive_since = is_leaving.then_some(since);
    is_leaving
        && !context.retired
        && context.live().all(|instance| instance.draining.is_none())
        && !demand.oldest_passive.is_zero()
        && demand.oldest_passive + REPORT_AGE >= elapsed(since, view.now)
        && !view.has_elapsed(since, limits.drain_timeout)
}

/// Adjusts `wanted` for a workload that others control too. One that is released must keep running, one with an HPA
/// or KEDA is only moved between 0 and 1, and one whose count keeps being overwritten is not scaled down.
pub(super) fn within_ownership(context: &RevisionContext, activity: &mut Activity, wanted: u32) -> u32 {
    let RevisionContext { view, workload, .. } = context;
    let replicas = context.replicas();
    activity.conflict.update(view, workload);
    let wanted = match replicas {
        _ if lookup::is_released(view, context.key) => replicas.max(1),
        _ if !workload.is_autoscaled() || context.stopped => wanted,
        0 | 1 => wanted.min(1),
        _ => replicas,
    };
    if activity.conflict.condition(view).is_some() { wanted.max(replicas) } else { wanted }
}

/// The autoscaler's decision, with a scale-down held back until it is certain that the load has gone.
fn autoscaled(context: &RevisionContext, activity: &mut Activity, floor: u32) -> u32 {
    let RevisionContext { view, scaling, .. } = context;
    let replicas = context.replicas();
    let Some(period) = &mut activity.period else { return 0 };
    let idle_since = period.idle_since.take();
    if context.retired {
        return if context.demand.held > 0 { period.decision.min(context.demand.total()) } else { 0 };
    }
    if floor == 0 && (is_still_dozing(context, period) || has_timed_out(context, period)) {
        period.idle_since = Some(idle_since.unwrap_or(view.now));
        return 0;
    }
    // A request that was too short to leave any load behind must still wake a dozing instance.
    let decision = period.decision.max(floor).max(context.workload.doze().is_some().into());
    if decision >= replicas {
        return decision;
    }

    // Nothing scales down while the Revision is still starting, even if its clients have left. Nor does it while a
    // gateway is silent, because that gateway's load is unknown.
    let (Some(active_since), Some(reported_since)) =
        (period.active_since, context.gateways.gapless_since(view))
    else {
        return replicas;
    };
    // The instance that verified a new Revision may go early if it has had no request. A gateway can use an instance
    // before the leader sees it ready, so reports must be complete since its creation.
    let has_all_load =
        context.live().all(|instance| context.gateways.has_all_load_since(view, instance.created));
    let only_verifies = activity.never_requested && replicas == 1 && has_all_load;
    if only_verifies && view.has_elapsed(active_since, FIRST_REQUEST_GRACE) {
        period.idle_since = Some(idle_since.unwrap_or(view.now));
        return 0;
    }
    if !view.has_elapsed(active_since.max(reported_since), scaling.window) {
        return replicas;
    }
    if decision > 0 {
        return decision;
    }
    // A request that has just ended is in no sample yet. Within `SILENT_AFTER`, either its report arrives or its
    // gateway counts as silent.
    if period.busy_at.is_some_and(|at| !view.has_elapsed(at, SILENT_AFTER)) {
        return 1;
    }
    let idle_since = *period.idle_since.insert(idle_since.unwrap_or(view.now));
    u32::from(
        context.sleep.idle_timeout.is_some()
            || !view.has_elapsed(idle_since, last_instance_retention(scaling)),
    )
}

/// Whether its last instance dozes, and has had no request since it began to. As at zero, it takes evidence to wake
/// it, so neither a silent gateway nor a new leader does.
fn is_still_dozing(context: &RevisionContext, period: &ActivePeriod) -> bool {
    let is_undisturbed = |since| period.last_request.is_none_or(|request| request < since);
    context.usable() > 0 && context.workload.doze().is_some_and(|doze| is_undisturbed(doze.since))
}

/// Whether its `idle-timeout` has run out. That may be shorter or longer than the window.
fn has_timed_out(context: &RevisionContext, period: &ActivePeriod) -> bool {
    let (Some(timeout), Some(active_since)) = (context.sleep.idle_timeout, period.active_since) else {
        return false;
    };
    let (view, window) = (context.view, context.quiet_window());
    let quiet_since =
        period.inherited_idle.unwrap_or(active_since).max(period.last_request.unwrap_or_default());
    view.has_elapsed(quiet_since, timeout.max(window))
        && context
            .gateways
            .gapless_since(view)
            .is_some_and(|since| view.has_elapsed(active_since.max(since), window))
}

/// How long the last instance stays once the load has gone. Knative adds its grace period only if its activator is
/// not already in the request path. Our gateway always is, but users have tuned their apps to Knative's timing, so
/// this follows Knative's rule.
fn last_instance_retention(scaling: &Scaling) -> Duration {
    let in_path = scaling.burst_capacity < 0.0 || scaling.capacity < scaling.burst_capacity;
    if in_path { scaling.retention } else { scaling.retention.max(scaling.grace) }
}
