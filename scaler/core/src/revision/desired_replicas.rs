//! How many instances a Revision should have.

use std::time::Duration;

use tidegate_api::{Class, Scaling};

use super::activity::Activity;
use super::context::RevisionContext;
use crate::apps::lookup;
use crate::apps::start_state::{Stage, StartState};
use crate::replicas::SILENT_AFTER;

/// How long the instance that verified a new Revision waits for a first request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(3);

/// `start_state` is the one about to be stored.
pub(super) fn wanted(context: &RevisionContext, activity: &mut Activity, start_state: StartState) -> u32 {
    let RevisionContext { view, scaling, demand, .. } = context;
    let replicas = context.replicas();
    if context.stopped {
        return 0;
    }
    let asked_for = demand.held > 0 || context.needed || activity.has_load_on_reserve(context);
    // A failure takes effect once it is stored, because only then do the gateways refuse requests.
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
    // The requests that a retired Revision still runs are left to its drain, which has a limit.
    let requested = if context.retired { demand.held > 0 } else { demand.total() > 0 };
    let floor = floor
        .max(context.bounds.floor)
        .max(u32::from(requested || context.needed || failure.is_some() && context.should_start()));
    match scaling.class {
        Class::Kpa => {
            context.capped(autoscaled(context, activity, floor).max(floor)).min(context.bounds.ceiling)
        }
        Class::Hpa if floor == 0 && !context.reachable => 0,
        // An HPA neither reaches zero nor leaves it.
        Class::Hpa if replicas == 0 => floor.max(1),
        Class::Other if replicas == 0 && (asked_for || start_state.stage == Stage::Deploying) => floor,
        Class::Hpa | Class::Other => replicas,
    }
}

/// What becomes of the wanted count where others have a say in the workload.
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

fn autoscaled(context: &RevisionContext, activity: &mut Activity, floor: u32) -> u32 {
    let RevisionContext { view, scaling, .. } = context;
    let replicas = context.replicas();
    let Some(period) = &mut activity.period else { return 0 };
    let idle_since = period.idle_since.take();
    if context.retired {
        return if context.demand.held > 0 { period.decision.min(context.demand.total()) } else { 0 };
    }
    let decision = period.decision.max(floor);
    if decision >= replicas {
        return decision;
    }

    // A start goes on after its callers have left, and silence is never taken for a lack of load.
    let (Some(active_since), Some(reported_since)) =
        (period.active_since, context.gateways.gapless_since(view))
    else {
        return replicas;
    };
    // A gateway may have used the instance long before we saw it ready.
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
    // A request that has just ended is in no sample yet. Its report comes by then, or there is a silence.
    if period.busy_at.is_some_and(|at| !view.has_elapsed(at, SILENT_AFTER)) {
        return 1;
    }
    let idle_since = *period.idle_since.insert(idle_since.unwrap_or(view.now));
    u32::from(!view.has_elapsed(idle_since, last_instance_retention(scaling)))
}

/// Knative spends its grace period only where its activator is not in the path already. Ours always
/// is, but users have tuned their apps to those times.
fn last_instance_retention(scaling: &Scaling) -> Duration {
    let in_path = scaling.burst_capacity < 0.0 || scaling.capacity < scaling.burst_capacity;
    if in_path { scaling.retention } else { scaling.retention.max(scaling.grace) }
}
