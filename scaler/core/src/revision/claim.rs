//! States what a Revision asks of its capacity group.

use tidegate_api::{Class, Key, Membership};

use super::activity::Activity;
use super::context::RevisionContext;
use crate::apps::lookup;
use crate::apps::start_state::{Stage, StartState};
use crate::capacity::{Claim, QUIET_AFTER};

/// `wanted` is the count that the Revision would have outside a group.
pub(super) fn claim(
    context: &RevisionContext,
    activity: &Activity,
    membership: &Membership,
    wanted: u32,
    start_state: StartState,
) -> Claim {
    let RevisionContext { view, workload, demand, .. } = context;
    let wanted = if context.awaited.is_some() || workload.scale.is_none() { 0 } else { wanted };
    // A start that has failed is tried again only with free units, unless a request asks for it.
    let verifies =
        start_state.stage == Stage::Deploying && start_state.failure.is_none() && context.should_start();
    let is_incoming = verifies || context.bounds.floor > 0;
    let is_asked_for = demand.held > 0 || context.needed || is_incoming;
    let needed = context.min().max(is_asked_for.into()).max(if verifies { context.initial() } else { 0 });

    let period = activity.period.as_deref();
    let replicas = context.replicas();
    let app = lookup::service_of(view, &context.revision.metadata);
    Claim {
        app: app.map_or_else(|| context.key.clone(), Key::from_meta),
        units: membership.units,
        wanted,
        needed: needed.min(wanted),
        pinned: context.min().min(wanted),
        kept: if is_scaled_by_others(context, activity) {
            replicas.min(wanted)
        } else {
            activity.busy.may_keep(context)
        },
        has_callers: demand.held > 0,
        is_incoming,
        is_in_use: is_asked_for
            || demand.total() > 0
            || replicas > 0 && may_have_more_requests(context, activity),
        is_dormant: wanted == 0 && !context.should_start(),
        ready_since: period.and_then(|period| period.usable_since),
        last_request: period.and_then(|period| period.last_request),
        replicas,
        leaving: workload.occupancy().saturating_sub(replicas),
        version: workload.scale.as_ref().map(|scale| scale.version.clone()),
    }
}

fn is_scaled_by_others(context: &RevisionContext, activity: &Activity) -> bool {
    context.scaling.class != Class::Kpa
        || context.workload.is_autoscaled() && context.replicas() > 1
        || activity.conflict.condition(context.view).is_some()
}

/// Whether it must not count as idle although it has no request at this instant. Its requests may be short and
/// frequent, its callers may be reloading a waiting page, or some gateway may not have reported them.
fn may_have_more_requests(context: &RevisionContext, activity: &Activity) -> bool {
    let view = context.view;
    let latest = activity.period.as_ref().and_then(|period| match period.usable_since {
        // The first load since it became ready may not have been reported yet.
        Some(ready) => period.last_repeated_request.map(|at| at.max(ready)),
        None => period.last_request,
    });
    latest.is_some_and(|at| !view.has_elapsed(at, QUIET_AFTER))
        || context.gateways.gapless_since(view).is_none_or(|since| !view.has_elapsed(since, QUIET_AFTER))
}
