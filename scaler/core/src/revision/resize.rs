//! From the instances that there are to the number wanted: up at once, down by draining first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_proto::EndpointId;

use super::context::RevisionContext;
use crate::model::{Action, Instance, Phase, Scale, Tier, Workload};
use crate::time::elapsed;

/// How long the back end gets to remove drained instances before we assume that it has other plans.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);
/// At the drain timeout the gateways close what is left, and get this long to do it cleanly.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Marks that are this far apart differ in their [`deletion_cost`](crate::deletion_cost).
const COST_STEP: Duration = Duration::from_secs(1);

pub(super) fn reconcile(
    context: &RevisionContext,
    tier: Tier,
    scale_down: &mut ScaleDown,
    wanted: u32,
) -> Vec<Action> {
    let Some(workload) = context.workload.tier(tier) else { return Vec::new() };
    let Some(scale) = &workload.scale else { return Vec::new() };
    let resize = Resize { context, tier, workload, scale };
    let live = workload.live().count() as u32;
    scale_down.abandoned_mark.get_or_insert(context.view.now);

    // The count has been lowered, so the drained instances are doomed. Raising it again now would
    // leave it to chance whether they go, perhaps after they have been put back to work.
    let removing = live > scale.replicas && workload.live().any(|instance| instance.draining.is_some());
    scale_down.surplus_since = removing.then(|| scale_down.surplus_since.unwrap_or(context.view.now));
    if scale_down.surplus_since.is_some_and(|since| !context.view.has_elapsed(since, REMOVAL_TIMEOUT)) {
        return Vec::new();
    }

    if wanted >= scale.replicas {
        let marks = resize.mark_only(&[], scale_down);
        return if marks.is_empty() && wanted > scale.replicas {
            vec![resize.scale_to(wanted)]
        } else {
            marks
        };
    }
    // An instance that we have not seen yet would go undrained. A ReplicaSet also takes those that
    // only we know to be ready before any that is marked.
    let unseen = live < scale.replicas && workload.fault.is_none();
    if unseen || wanted > 0 && workload.live().any(|instance| instance.phase == Phase::Probed) {
        return resize.mark_only(&[], scale_down);
    }
    let victims = resize.victims(live.saturating_sub(wanted) as usize, scale_down);
    let marks = resize.mark_only(&victims, scale_down);
    let drained = victims.iter().all(|victim| resize.is_drained(victim, scale_down));
    let late_mark = resize.competing_mark(&victims, scale_down);
    if !marks.is_empty() || !drained || scale_down.drains.values().any(|drain| !outranks(drain, late_mark)) {
        return marks;
    }
    let replicas = wanted.max(live - victims.len() as u32).min(scale.replicas - 1);
    let ready = victims.iter().filter(|victim| victim.phase == Phase::Ready);
    scale_down.removal = Some((replicas, ready.map(|victim| victim.id.clone()).collect()));
    vec![resize.scale_to(replicas)]
}

fn outranks(drain: &Drain, late_mark: Option<Timestamp>) -> bool {
    late_mark.is_none_or(|late_mark| elapsed(late_mark, drain.mark) >= COST_STEP)
}

struct Resize<'a> {
    context: &'a RevisionContext<'a>,
    tier: Tier,
    workload: &'a Workload,
    scale: &'a Scale,
}

impl<'a> Resize<'a> {
    /// The instances to drain next, so that up to `excess` can go.
    fn victims(&self, excess: usize, scale_down: &ScaleDown) -> Vec<&'a Instance> {
        if excess == 0 {
            return Vec::new();
        }
        if self.workload.foreign.as_ref().is_some_and(|existing| existing.is_ordered) {
            let mut all: Vec<_> = self.workload.live().collect();
            // Their names differ only in the number at the end.
            all.sort_by_key(|instance| Reverse((instance.name.len(), &instance.name)));
            all.truncate(excess);
            return all;
        }
        // Any that is not ready may be the one to go, so all of those are drained.
        let (mut ready, mut victims): (Vec<_>, Vec<_>) =
            self.workload.live().partition(|instance| instance.phase == Phase::Ready);
        let running =
            |instance: &Instance| self.context.demand.running.get(&instance.id).copied().unwrap_or(0);
        let begun =
            |instance: &Instance| instance.draining.is_some() || scale_down.drains.contains_key(&instance.id);
        ready.sort_by_key(|instance| {
            (instance.draining.is_none(), !begun(instance), running(instance), Reverse(instance.created))
        });
        ready.truncate(excess.saturating_sub(victims.len()));
        // A drain under way is finished first, and idle instances do not wait for busy ones.
        if ready.iter().any(|instance| begun(instance)) {
            ready.retain(|instance| begun(instance));
        } else if ready.iter().any(|instance| running(instance) == 0) {
            ready.retain(|instance| running(instance) == 0);
        }
        victims.extend(ready);
        victims
    }

    fn is_drained(&self, instance: &Instance, scale_down: &ScaleDown) -> bool {
        let RevisionContext { view, gateways, pool, limits, .. } = self.context;
        let Some(&Drain { mark, seen: Some(seen) }) = scale_down.drains.get(&instance.id) else {
            return false;
        };
        gateways.has_drained(view, pool, &instance.id, mark)
            || view.has_elapsed(seen, limits.drain_timeout.saturating_add(CLOSE_TIMEOUT))
    }

    /// The mark that could still land on an instance that is to stay.
    fn competing_mark(&self, victims: &[&Instance], scale_down: &ScaleDown) -> Option<Timestamp> {
        scale_down.abandoned_mark.filter(|_| victims.len() < self.workload.live().count())
    }

    /// Marks these instances, and clears the marks of others: one at a time, since each moves the version on.
    fn mark_only(&self, victims: &[&Instance], scale_down: &mut ScaleDown) -> Vec<Action> {
        let view = self.context.view;
        let now = view.now;
        let given_up =
            scale_down.drains.extract_if(.., |id, _| victims.iter().all(|victim| victim.id != *id));
        let unseen = given_up.filter(|(_, drain)| drain.seen.is_none()).map(|(_, drain)| drain.mark);
        scale_down.abandoned_mark = scale_down.abandoned_mark.max(unseen.max());
        // No write can call a stray mark back, so the drains that it could overtake begin again.
        let late_mark = self.competing_mark(victims, scale_down).filter(|_| !victims.is_empty());
        if late_mark.is_some_and(|late_mark| view.has_elapsed(late_mark, COST_STEP)) {
            scale_down.drains.retain(|_, drain| outranks(drain, late_mark));
        }
        let mut actions = Vec::new();
        for victim in victims {
            let drain = scale_down.drains.entry(victim.id.clone()).or_insert(Drain { mark: now, seen: None });
            if victim.draining == Some(drain.mark) {
                drain.seen.get_or_insert(now);
            } else {
                actions.push(self.mark(victim, Some(drain.mark)));
            }
        }
        let spared = self
            .workload
            .live()
            .find(|instance| instance.draining.is_some() && !scale_down.drains.contains_key(&instance.id));
        actions.extend(spared.map(|instance| self.mark(instance, None)));
        actions
    }

    fn mark(&self, instance: &Instance, draining: Option<Timestamp>) -> Action {
        Action::Mark {
            revision: self.context.key.clone(),
            tier: self.tier,
            instance: instance.id.clone(),
            name: instance.name.clone(),
            draining,
            replaces: instance.draining,
            version: self.scale.version.clone(),
        }
    }

    fn scale_to(&self, replicas: u32) -> Action {
        Action::Scale {
            revision: self.context.key.clone(),
            tier: self.tier,
            replicas,
            version: self.scale.version.clone(),
        }
    }
}

/// The scale-downs of one tier.
#[derive(Debug, Default)]
pub(super) struct ScaleDown {
    /// The last scale-down: the count that was asked for, and who was meant to go.
    pub removal: Option<(u32, Vec<EndpointId>)>,
    /// The drains that we began and have not tried to cancel. Any other mark may be about to be cleared.
    pub drains: BTreeMap<EndpointId, Drain>,
    /// The latest mark that may yet land although no drain wants it, be it ours or an earlier leader's.
    pub abandoned_mark: Option<Timestamp>,
    /// Since when there have been more instances than replicas.
    pub surplus_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Drain {
    pub mark: Timestamp,
    /// When we first saw the mark in place. The drain timeout runs from then.
    pub seen: Option<Timestamp>,
}

impl ScaleDown {
    /// Once a scale-down is over, says so if the back end removed others than the drained instances.
    pub fn wrong_victims(&mut self, workload: &Workload) -> Option<String> {
        let (_, meant) = self.removal.take_if(|(replicas, _)| {
            workload.replicas() == *replicas && workload.live().count() as u32 <= *replicas
        })?;
        let spared: Vec<_> = workload
            .live()
            .filter(|instance| meant.contains(&instance.id))
            .map(|instance| instance.name.as_str())
            .collect();
        (!spared.is_empty()).then(|| {
            format!(
                "Another instance was removed in place of the drained {}, which serves again.",
                spared.join(", ")
            )
        })
    }
}
