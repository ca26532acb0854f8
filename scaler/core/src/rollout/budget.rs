//! The surge budget: one limit on the instances of all of a Configuration's Revisions together.
//!
//! It lets a rollout work in a cluster that has no spare capacity, such as one with a fixed number of GPUs.

use std::collections::BTreeMap;

use tidegate_api::{Key, Surge};

use super::context::RolloutContext;
use super::state::{Budget, Rollout};
use crate::apps::revisions::{self, revisions_of};
use crate::model::Workload;
use crate::object::conditions::{ConditionState, HasStatus, INGRESS_READY};

/// A budget of the instances that are ready now, plus the surge. Pending instances are not counted, because they do
/// not prove that the cluster has room.
pub(super) fn create(context: &RolloutContext, from: &[(String, u32)], surge: Surge) -> Budget {
    let mut parts = BTreeMap::new();
    for revision in revisions_of(context.view, context.configuration) {
        let name = Key::from_meta(&revision.metadata).name;
        let replaced = from.iter().any(|(old, _)| *old == name);
        if replaced || context.is_pinned(&name) {
            let asleep = || revisions::scaling(context.view, revision).min.max(u32::from(replaced));
            let running = Some(context.ready(&name)).filter(|ready| *ready > 0).unwrap_or_else(asleep);
            parts.insert(name, running);
        }
    }
    let running = parts.values().fold(0_u32, |sum, part| sum.saturating_add(*part)).max(1);
    let surge = surge.extra_instances(running);
    Budget { instances: running.saturating_add(surge), surge, parts }
}

/// Gives the new Revision room for its next instances. The newest of the old Revisions gives up its part first.
pub(super) fn reallocate(context: &RolloutContext, rollout: &mut Rollout) {
    let Rollout { to, from, floor, budget: Some(budget), .. } = rollout else { return };
    let is_old = |name: &str| from.iter().any(|(old, _)| old == name);
    let mut parts = budget.parts.clone();
    parts.retain(|name, _| name != to && !is_old(name) && context.is_pinned(name));
    let mut rest = budget.instances;
    for part in parts.values_mut() {
        // A Revision that was superseded and then pinned may hold the whole budget. It must leave one instance for
        // the new Revision.
        *part = rest.saturating_sub(1).min(*part);
        rest -= *part;
    }

    let next = context.ready(to).saturating_add(budget.surge.max(1)).min(*floor);
    let claimed = next.max(budget.part(to)).max(1).min(rest);
    rest -= claimed;
    for (name, _) in from.iter() {
        let kept = budget.part(name).min(rest);
        rest -= kept;
        parts.insert(name.clone(), kept);
    }
    parts.insert(to.clone(), claimed + rest);
    parts.retain(|_, part| *part > 0);
    budget.parts = parts;
}

/// Moves the traffic of old Revisions that have no instances left to one that has. If none has any, the traffic goes
/// to the oldest, where requests are held.
pub(super) fn rebalance_traffic(rollout: &mut Rollout) {
    let Rollout { from, budget: Some(budget), .. } = rollout else { return };
    let recipient = from.iter().position(|(name, _)| budget.part(name) > 0).unwrap_or(0);
    for at in (0..from.len()).filter(|&at| at != recipient) {
        if budget.part(&from[at].0) == 0 {
            from[recipient].1 += std::mem::take(&mut from[at].1);
        }
    }
    from.retain(|(_, share)| *share > 0);
}

/// Whether every instance that had to go is gone, and no gateway holds a request that would wake one.
pub(super) fn is_settled(context: &RolloutContext, budget: &Budget, new_revision: &str) -> bool {
    ConditionState::stored(context.route.common(), INGRESS_READY).is_ok()
        && usage(context).all(|(name, used)| name == new_revision || used <= budget.part(&name))
}

/// The most instances that a Revision may ask for now: its part, once the others have made room.
pub(super) fn ceiling(context: &RolloutContext, budget: &Budget, revision: &str) -> u32 {
    let others = usage(context).filter(|(name, _)| name != revision);
    let room =
        others.fold(budget.instances, |room, (name, used)| room.saturating_sub(used.max(budget.part(&name))));
    let (replicas, used) = context
        .view
        .workload(&context.sibling_key(revision))
        .map_or((0, 0), |workload| (workload.replicas(), workload.occupancy()));
    budget.part(revision).min(replicas + room.saturating_sub(used))
}

fn usage(context: &RolloutContext) -> impl Iterator<Item = (String, u32)> {
    revisions_of(context.view, context.configuration).into_iter().map(|revision| {
        let key = Key::from_meta(&revision.metadata);
        let used = context.view.workload(&key).map_or(0, Workload::occupancy);
        (key.name, used)
    })
}
