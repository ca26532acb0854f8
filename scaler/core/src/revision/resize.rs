//! Moves a workload to the wanted replica count: up at once, and down by draining first.
//!
//! To scale down, the leader marks the victims as draining, waits until every gateway has acknowledged the marks and
//! has no request left on them, and then lowers the count. A mark also lowers the pod's deletion cost, so that the
//! ReplicaSet removes exactly those pods.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_proto::EndpointId;

use super::busy::BusyChecks;
use super::context::RevisionContext;
use crate::model::{Action, Instance, Phase, Scale, Tier, Workload};
use crate::replicas::REPORT_AGE;
use crate::time::elapsed;

/// How long to wait for the back end to remove drained instances before they may be put back to work.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);
/// At the drain timeout the gateways close the remaining requests. They get this long to do so cleanly.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Marks that are this far apart differ in their [`deletion_cost`](crate::deletion_cost).
const COST_STEP: Duration = Duration::from_secs(1);

/// The leader's memory of the scale-down of one tier.
#[derive(Debug, Default)]
pub(super) struct ScaleDown {
    /// The count that the last scale-down asked for, and the instances that it was meant to remove.
    pub removal: Option<(u32, Vec<EndpointId>)>,
    /// The drains that this leader began and has not tried to cancel. No other mark can be trusted, because a write
    /// that clears it may be in flight.
    pub drains: BTreeMap<EndpointId, Drain>,
    /// The newest mark that may still be in flight although its drain was abandoned, by us or by an earlier leader.
    pub abandoned_mark: Option<Timestamp>,
    /// Since when there have been more instances than replicas.
    pub surplus_since: Option<Timestamp>,
    /// Another app waits for the units of the instances that are to go.
    pub is_urgent: bool,
}

/// A drain that this leader began.
#[derive(Clone, Copy, Debug)]
pub(super) struct Drain {
    pub mark: Timestamp,
    /// When we first saw the mark in place. The drain timeout runs from then.
    pub seen: Option<Timestamp>,
}

/// The next writes that move one tier towards `wanted` replicas.
pub(super) fn reconcile(
    context: &RevisionContext,
    tier: Tier,
    scale_down: &mut ScaleDown,
    busy: &mut BusyChecks,
    wanted: u32,
) -> Vec<Action> {
    let Some(workload) = context.workload.tier(tier) else { return Vec::new() };
    let Some(scale) = &workload.scale else { return Vec::new() };
    let resize = Resize { context, tier, workload, scale };
    let live = workload.live().count() as u32;
    // An earlier leader may have sent a mark just before we took over, so the first run assumes one.
    scale_down.abandoned_mark.get_or_insert(context.view.now);

    // The count has been lowered, but the drained instances are still there. If it were raised again now, the
    // ReplicaSet might still remove them after they had been put back to work. So nothing changes until they are
    // gone.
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
    // In two cases the ReplicaSet could remove an undrained pod, so the scale-down waits. One is a pod that we have
    // not observed yet. The other is a pod that passed our probe but that the kubelet does not call ready, because a
    // ReplicaSet removes unready pods before it looks at the deletion cost.
    let unseen = live < scale.replicas && workload.fault.is_none();
    if unseen || wanted > 0 && workload.live().any(|instance| instance.phase == Phase::Probed) {
        return resize.mark_only(&[], scale_down);
    }
    let excess = live.saturating_sub(wanted) as usize;
    let victims = resize.victims(excess, scale_down, busy);
    let marks = resize.mark_only(&victims, scale_down);
    let mut drained = excess == 0 || !victims.is_empty();
    for victim in &victims {
        drained &= busy.confirms_drain(victim, resize.is_drained(victim, scale_down), context.view.now);
    }
    let late_mark = resize.competing_mark(&victims, scale_down);
    if !marks.is_empty() || !drained || scale_down.drains.values().any(|drain| !outranks(drain, late_mark)) {
        return marks;
    }
    let replicas = wanted.max(live - victims.len() as u32).min(scale.replicas - 1);
    let ready = victims.iter().filter(|victim| victim.phase == Phase::Ready);
    scale_down.removal = Some((replicas, ready.map(|victim| victim.id.clone()).collect()));
    vec![resize.scale_to(replicas)]
}

/// Whether this drain's pod would still be removed first if `late_mark` landed on another pod.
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
    /// The instances to drain next, so that up to `excess` can go. Busy ones are left out, and so is any that the back
    /// end would remove only after a busy one.
    fn victims(&self, excess: usize, scale_down: &ScaleDown, busy: &BusyChecks) -> Vec<&'a Instance> {
        if excess == 0 {
            return Vec::new();
        }
        if self.workload.is_ordered() {
            let mut all: Vec<_> = self.workload.live().collect();
            // A StatefulSet removes its highest ordinals. Sorting by length and then by name orders those
            // numerically.
            all.sort_by_key(|instance| Reverse((instance.name.len(), &instance.name)));
            return all.into_iter().take(excess).take_while(|instance| !busy.keeps(instance)).collect();
        }
        // A ReplicaSet may pick any unready pod first, so all of them are drained.
        let (mut ready, mut victims): (Vec<_>, Vec<_>) =
            self.workload.live().partition(|instance| instance.phase == Phase::Ready);
        if victims.iter().any(|instance| busy.keeps(instance)) {
            return Vec::new();
        }
        ready.retain(|instance| !busy.keeps(instance));
        let running =
            |instance: &Instance| self.context.demand.running.get(&instance.id).copied().unwrap_or(0);
        let begun =
            |instance: &Instance| instance.draining.is_some() || scale_down.drains.contains_key(&instance.id);
        ready.sort_by_key(|instance| {
            let (is_unmarked, is_full_size) = (instance.draining.is_none(), !instance.cannot_grow());
            (is_unmarked, !begun(instance), is_full_size, running(instance), Reverse(instance.created))
        });
        ready.truncate(excess.saturating_sub(victims.len()));
        // Drains that have begun are finished first. Otherwise idle instances are drained alone, so that their
        // removal does not wait for busy ones.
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
        // A request that ended just before the mark may not have been reported yet. It would wake a dozing instance,
        // and so save what that has in memory.
        let may_be_spared = !self.context.stopped && !scale_down.is_urgent;
        if instance.doze.is_some() && may_be_spared && !view.has_elapsed(seen, REPORT_AGE) {
            return false;
        }
        gateways.has_drained(view, pool, &instance.id, mark)
            || view.has_elapsed(seen, limits.drain_timeout.saturating_add(CLOSE_TIMEOUT))
    }

    /// The mark that could still land on an instance that is to stay.
    fn competing_mark(&self, victims: &[&Instance], scale_down: &ScaleDown) -> Option<Timestamp> {
        scale_down.abandoned_mark.filter(|_| victims.len() < self.workload.live().count())
    }

    /// The writes that mark `victims` and unmark all other instances. Only one mark is cleared in each run, because
    /// clearing changes the workload's version, and a second write would conflict.
    fn mark_only(&self, victims: &[&Instance], scale_down: &mut ScaleDown) -> Vec<Action> {
        let view = self.context.view;
        let now = view.now;
        let given_up =
            scale_down.drains.extract_if(.., |id, _| victims.iter().all(|victim| victim.id != *id));
        let unseen = given_up.filter(|(_, drain)| drain.seen.is_none()).map(|(_, drain)| drain.mark);
        scale_down.abandoned_mark = scale_down.abandoned_mark.max(unseen.max());
        // An abandoned mark that is still in flight cannot be cancelled. If it has the same deletion cost as one of
        // our drains, the wrong pod could go, so such drains start again with a newer mark.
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
        if let Some(instance) = spared {
            actions.push(self.mark(instance, None));
        }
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

impl ScaleDown {
    /// Once a scale-down has finished, returns a warning if the back end removed other instances than the drained
    /// ones.
    pub fn wrong_victims(&mut self, workload: &Workload) -> Option<String> {
        let (replicas, _) = self.removal.as_ref()?;
        let has_finished = workload.replicas() == *replicas && workload.live().count() as u32 <= *replicas;
        if !has_finished {
            return None;
        }
        let (_, meant) = self.removal.take()?;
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
