//! Runs the steps that reconcile one Revision: update its load, assess its health, decide how many instances it
//! needs, resize it, and write its status.

use tidegate_api::{Admit, Key, Revision};

use super::activity::Activity;
use super::context::RevisionContext;
use super::reserve::Reserved;
use super::{claim, desired_replicas, doze, health, resize, status};
use crate::capacity::CapacityGroups;
use crate::engine::View;
use crate::model::{Action, Event, Tier};
use crate::object::conditions::{ConditionState, HasStatus};
use crate::object::metadata::is_alive;
use crate::replicas::GatewayReplicas;

const TIERS: [Tier; 2] = [Tier::Full, Tier::Reserved];

pub(crate) fn reconcile(
    view: &View,
    key: &Key,
    gateways: &GatewayReplicas,
    groups: &mut CapacityGroups,
    activity: &mut Activity,
    events: &mut Vec<Event>,
) -> Vec<Action> {
    let Some(revision) = view.get::<Revision>(key).filter(|revision| is_alive(&revision.metadata)) else {
        groups.leave(key, view.now);
        return Vec::new();
    };
    let Some(workload) = view.workload(key) else {
        groups.leave(key, view.now);
        let refusal = ConditionState::check(revision.validate(None, view.settings())).err();
        return Vec::from_iter(revision.status_update(status::without_workload(view, revision, refusal)));
    };
    let context = RevisionContext::gather(view, key, gateways, revision, workload);
    activity.update(&context);
    let reserved = Reserved::new(&context);
    let health = health::assess(&context, activity, reserved.as_ref().and_then(Reserved::failure));
    let needed = desired_replicas::wanted(&context, activity, health.start_state);
    let needed = desired_replicas::within_ownership(&context, activity, needed);
    let needed = doze::with_replacement(&context, activity, needed);
    let is_idle = needed == 0;
    if let Some(period) = &mut activity.period {
        period.unneeded_since = is_idle.then(|| period.unneeded_since.unwrap_or(view.now));
    }

    // The last full-size instance stays if it is to doze, until a reserved one can take over from it, and for slow
    // passive requests.
    let dozes = is_idle && doze::keeps_last_instance(&context, health.start_state);
    let stays =
        dozes || reserved.as_ref().is_some_and(|reserved| reserved.is_awaited(activity, health.start_state));
    let waits = desired_replicas::waits_for_passive_requests(&context, activity, is_idle && !stays);
    let wanted = needed.max(context.replicas().min((stays || waits).into()));
    let in_reserve = reserved.as_ref().map_or(0, |reserved| reserved.wanted(needed));

    activity.allowance = None;
    if let Some(membership) = &context.membership {
        let claim = claim::claim(&context, activity, membership, wanted, health.start_state);
        let Some(allowance) = groups.claim(view, &membership.group, key, claim) else { return Vec::new() };
        activity.allowance = Some(Box::new(allowance));
    } else {
        groups.leave(key, view.now);
    }
    let allowance = activity.allowance.as_deref().filter(|_| context.awaited.is_none());
    let wanted = allowance.map_or(wanted, |allowance| wanted.min(allowance.ceiling));
    let may_go = is_idle || allowance.is_some_and(|allowance| allowance.is_contested);
    let [count, in_reserve] = spare_busy_instances(&context, activity, may_go, [wanted, in_reserve], events);
    let wanted = count.max((context.replicas() == 0 && activity.waits_for_capacity().is_some()).into());
    activity.history.update(&context, wanted, health.start_state);

    let mut actions = doze::reconcile(&context, activity, is_idle, dozes && count > 0);
    let counts = [if context.awaited.is_some() { 0 } else { count }, in_reserve];
    activity.scale_downs[0].is_urgent =
        activity.allowance.as_ref().is_some_and(|allowance| allowance.displaced_by.is_some());
    for ((tier, count), scale_down) in TIERS.into_iter().zip(counts).zip(&mut activity.scale_downs) {
        actions.extend(resize::reconcile(&context, tier, scale_down, &mut activity.busy, count));
        if let Some(message) = workload.tier(tier).and_then(|workload| scale_down.wrong_victims(workload)) {
            events.push(Event::warning(revision.clone(), Event::WRONG_VICTIM, message));
        }
    }
    if let Some(fence) = fence(&context, activity).filter(|_| actions.is_empty()) {
        actions.push(fence);
    }
    activity.busy.ask(&context);
    let reserve = reserved.and_then(|reserved| reserved.condition(in_reserve, health.start_state));
    let status = status::with_workload(&context, activity, &health, wanted, reserve);
    if let Some(update) = revision.status_update(status) {
        actions.push(update);
    }
    actions
}

/// The fence that the Revision's capacity group asks for, if it asks for one.
fn fence(context: &RevisionContext, activity: &Activity) -> Option<Action> {
    let version = context.workload.scale.as_ref()?.version.clone();
    activity.allowance.as_ref()?.must_fence.then(|| Action::Fence { revision: context.key.clone(), version })
}

/// Checks the instances of each tier that is to shrink, and raises its count to include the busy ones. With `may_go`,
/// the full-size ones are checked in any case, since they may be about to doze or to be displaced.
fn spare_busy_instances(
    context: &RevisionContext,
    activity: &mut Activity,
    may_go: bool,
    mut counts: [u32; 2],
    events: &mut Vec<Event>,
) -> [u32; 2] {
    let mut to_check = Vec::new();
    for (tier, count) in TIERS.into_iter().zip(counts) {
        if let Some(workload) = context.workload.tier(tier)
            && (count < workload.replicas() || may_go && tier == Tier::Full)
        {
            to_check.extend(workload.live());
        }
    }
    activity.busy.review(context, &to_check, events);
    for (tier, count) in TIERS.into_iter().zip(&mut counts) {
        *count = context.workload.tier(tier).map_or(0, |workload| activity.busy.kept(workload)).max(*count);
    }
    counts
}
