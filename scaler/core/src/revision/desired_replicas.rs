//! How many instances a Revision should have.

use std::time::Duration;

use tidegate_api::{Class, Scaling};

use super::activity::Activity;
use super::context::Facts;
use crate::apps::lookup;
use crate::apps::start_state::{Record, Stage};
use crate::replicas::SILENT_AFTER;

/// How long the instance that verified a new Revision waits for a first request.
const VERIFIER_STAYS: Duration = Duration::from_secs(3);

/// `record` is the one about to be stored.
pub(super) fn wanted(facts: &Facts, activity: &mut Activity, record: Record) -> u32 {
    let Facts { view, scaling, demand, .. } = facts;
    let replicas = facts.replicas();
    if facts.stopped {
        return 0;
    }
    let asked_for = demand.held > 0 || facts.needed || activity.leans_on_reserve(facts);
    // A failure takes effect once it is stored, because only then do the gateways refuse requests.
    let failure = facts.record.failure.filter(|_| record.failure.is_some());
    if let Some(failure) = failure {
        if failure.is_refusing(view) {
            return if scaling.class == Class::Other { replicas } else { 0 };
        }
        if replicas == 0 && !asked_for && !(facts.matters() && failure.is_due(view)) {
            return 0;
        }
    }

    let floor = match record.stage {
        Stage::Deploying if facts.matters() => facts.initial(),
        _ => facts.min(),
    };
    // The requests that a retired Revision still runs are left to its drain, which has a limit.
    let requested = if facts.retired { demand.held > 0 } else { demand.total() > 0 };
    let floor = floor
        .max(facts.terms.floor)
        .max(u32::from(requested || facts.needed || failure.is_some() && facts.matters()));
    match scaling.class {
        Class::Kpa => facts.capped(autoscaled(facts, activity, floor).max(floor)).min(facts.terms.ceiling),
        Class::Hpa if floor == 0 && !facts.reachable => 0,
        // An HPA neither reaches zero nor leaves it.
        Class::Hpa if replicas == 0 => floor.max(1),
        Class::Other if replicas == 0 && (asked_for || record.stage == Stage::Deploying) => floor,
        Class::Hpa | Class::Other => replicas,
    }
}

/// What becomes of the wanted count where others have a say in the workload.
pub(super) fn within_ownership(facts: &Facts, activity: &mut Activity, wanted: u32) -> u32 {
    let Facts { view, workload, .. } = facts;
    let replicas = facts.replicas();
    activity.contest.follow(view, workload);
    let wanted = match replicas {
        _ if lookup::is_released(view, facts.key) => replicas.max(1),
        _ if !workload.is_autoscaled() || facts.stopped => wanted,
        0 | 1 => wanted.min(1),
        _ => replicas,
    };
    if activity.contest.verdict(view).is_some() { wanted.max(replicas) } else { wanted }
}

fn autoscaled(facts: &Facts, activity: &mut Activity, floor: u32) -> u32 {
    let Facts { view, scaling, .. } = facts;
    let replicas = facts.replicas();
    let Some(spell) = &mut activity.spell else { return 0 };
    let idle_since = spell.idle_since.take();
    if facts.retired {
        return if facts.demand.held > 0 { spell.decision.min(facts.demand.total()) } else { 0 };
    }
    let decision = spell.decision.max(floor);
    if decision >= replicas {
        return decision;
    }

    // A start goes on after its callers have left, and silence is never taken for a lack of load.
    let (Some(active_since), Some(heard_since)) = (spell.active_since, facts.fleet.unbroken_since(view))
    else {
        return replicas;
    };
    // A gateway may have used the instance long before we saw it ready.
    let always_heard = facts.live().all(|instance| facts.fleet.has_all_load_since(view, instance.created));
    let only_verifies = activity.untouched && replicas == 1 && always_heard;
    if only_verifies && view.has_waited(active_since, VERIFIER_STAYS) {
        spell.idle_since = Some(idle_since.unwrap_or(view.now));
        return 0;
    }
    if !view.has_waited(active_since.max(heard_since), scaling.window) {
        return replicas;
    }
    if decision > 0 {
        return decision;
    }
    // A request that has just ended is in no sample yet. Its report comes by then, or there is a silence.
    if spell.busy_at.is_some_and(|at| !view.has_waited(at, SILENT_AFTER)) {
        return 1;
    }
    let idle_since = *spell.idle_since.insert(idle_since.unwrap_or(view.now));
    u32::from(!view.has_waited(idle_since, last_instance_stays(scaling)))
}

/// Knative spends its grace period only where its activator is not in the path already. Ours always
/// is, but users have tuned their apps to those times.
fn last_instance_stays(scaling: &Scaling) -> Duration {
    let in_path = scaling.burst_capacity < 0.0 || scaling.capacity < scaling.burst_capacity;
    if in_path { scaling.retention } else { scaling.retention.max(scaling.grace) }
}
