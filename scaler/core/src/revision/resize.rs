//! From the instances that there are to the number wanted: up at once, down by draining first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_proto::EndpointId;

use super::context::Facts;
use crate::model::{Action, Instance, Phase, Scale, Tier, Workload};
use crate::time::elapsed;

/// How long the back end gets to remove drained instances before we assume that it has other plans.
const REMOVAL_TAKES: Duration = Duration::from_secs(10);
/// At the drain timeout the gateways close what is left, and get this long to do it cleanly.
const CLOSING_TAKES: Duration = Duration::from_secs(2);
/// Marks that are this far apart differ in their [`deletion_cost`](crate::deletion_cost).
const COST_STEP: Duration = Duration::from_secs(1);

pub(super) fn plan(facts: &Facts, tier: Tier, resizing: &mut Resizing, wanted: u32) -> Vec<Action> {
    let Some(workload) = facts.workload.tier(tier) else { return Vec::new() };
    let Some(scale) = &workload.scale else { return Vec::new() };
    let resize = Resize { facts, tier, workload, scale };
    let live = workload.live().count() as u32;
    resizing.stray_mark.get_or_insert(facts.view.now);

    // The count has been lowered, so the drained instances are doomed. Raising it again now would
    // leave it to chance whether they go, perhaps after they have been put back to work.
    let removing = live > scale.replicas && workload.live().any(|instance| instance.draining.is_some());
    resizing.surplus_since = removing.then(|| resizing.surplus_since.unwrap_or(facts.view.now));
    if resizing.surplus_since.is_some_and(|since| !facts.view.has_waited(since, REMOVAL_TAKES)) {
        return Vec::new();
    }

    if wanted >= scale.replicas {
        let marks = resize.mark_only(&[], resizing);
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
        return resize.mark_only(&[], resizing);
    }
    let victims = resize.victims(live.saturating_sub(wanted) as usize, resizing);
    let marks = resize.mark_only(&victims, resizing);
    let drained = victims.iter().all(|victim| resize.is_drained(victim, resizing));
    let rival = resize.rival_mark(&victims, resizing);
    if !marks.is_empty() || !drained || resizing.drains.values().any(|drain| !outranks(drain, rival)) {
        return marks;
    }
    let replicas = wanted.max(live - victims.len() as u32).min(scale.replicas - 1);
    let ready = victims.iter().filter(|victim| victim.phase == Phase::Ready);
    resizing.removal = Some((replicas, ready.map(|victim| victim.id.clone()).collect()));
    vec![resize.scale_to(replicas)]
}

fn outranks(drain: &Drain, rival: Option<Timestamp>) -> bool {
    rival.is_none_or(|rival| elapsed(rival, drain.mark) >= COST_STEP)
}

struct Resize<'a> {
    facts: &'a Facts<'a>,
    tier: Tier,
    workload: &'a Workload,
    scale: &'a Scale,
}

impl<'a> Resize<'a> {
    /// The instances to drain next, so that up to `excess` can go.
    fn victims(&self, excess: usize, resizing: &Resizing) -> Vec<&'a Instance> {
        if excess == 0 {
            return Vec::new();
        }
        if self.workload.foreign.as_ref().is_some_and(|it| it.is_ordered) {
            let mut all: Vec<_> = self.workload.live().collect();
            // Their names differ only in the number at the end.
            all.sort_by_key(|it| Reverse((it.name.len(), &it.name)));
            all.truncate(excess);
            return all;
        }
        // Any that is not ready may be the one to go, so all of those are drained.
        let (mut ready, mut victims): (Vec<_>, Vec<_>) =
            self.workload.live().partition(|it| it.phase == Phase::Ready);
        let running = |instance: &Instance| self.facts.demand.running.get(&instance.id).copied().unwrap_or(0);
        let begun = |it: &Instance| it.draining.is_some() || resizing.drains.contains_key(&it.id);
        ready.sort_by_key(|it| (it.draining.is_none(), !begun(it), running(it), Reverse(it.created)));
        ready.truncate(excess.saturating_sub(victims.len()));
        // A drain under way is finished first, and idle instances do not wait for busy ones.
        if ready.iter().any(|it| begun(it)) {
            ready.retain(|it| begun(it));
        } else if ready.iter().any(|it| running(it) == 0) {
            ready.retain(|it| running(it) == 0);
        }
        victims.extend(ready);
        victims
    }

    fn is_drained(&self, instance: &Instance, resizing: &Resizing) -> bool {
        let Facts { view, fleet, pool, limits, .. } = self.facts;
        let Some(&Drain { mark, seen: Some(seen) }) = resizing.drains.get(&instance.id) else { return false };
        fleet.has_drained(view, pool, &instance.id, mark)
            || view.has_waited(seen, limits.drain_timeout.saturating_add(CLOSING_TAKES))
    }

    /// The mark that could still land on an instance that is to stay.
    fn rival_mark(&self, victims: &[&Instance], resizing: &Resizing) -> Option<Timestamp> {
        resizing.stray_mark.filter(|_| victims.len() < self.workload.live().count())
    }

    /// Marks these instances, and clears the marks of others: one at a time, since each moves the version on.
    fn mark_only(&self, victims: &[&Instance], resizing: &mut Resizing) -> Vec<Action> {
        let view = self.facts.view;
        let now = view.now;
        let given_up = resizing.drains.extract_if(.., |id, _| victims.iter().all(|victim| victim.id != *id));
        let unseen = given_up.filter(|(_, drain)| drain.seen.is_none()).map(|(_, drain)| drain.mark);
        resizing.stray_mark = resizing.stray_mark.max(unseen.max());
        // No write can call a stray mark back, so the drains that it could overtake begin again.
        let rival = self.rival_mark(victims, resizing).filter(|_| !victims.is_empty());
        if rival.is_some_and(|rival| view.has_waited(rival, COST_STEP)) {
            resizing.drains.retain(|_, drain| outranks(drain, rival));
        }
        let mut actions = Vec::new();
        for victim in victims {
            let drain = resizing.drains.entry(victim.id.clone()).or_insert(Drain { mark: now, seen: None });
            if victim.draining == Some(drain.mark) {
                drain.seen.get_or_insert(now);
            } else {
                actions.push(self.mark(victim, Some(drain.mark)));
            }
        }
        let spared =
            self.workload.live().find(|it| it.draining.is_some() && !resizing.drains.contains_key(&it.id));
        actions.extend(spared.map(|instance| self.mark(instance, None)));
        actions
    }

    fn mark(&self, instance: &Instance, draining: Option<Timestamp>) -> Action {
        Action::Mark {
            revision: self.facts.key.clone(),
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
            revision: self.facts.key.clone(),
            tier: self.tier,
            replicas,
            version: self.scale.version.clone(),
        }
    }
}

/// The scale-downs of one tier.
#[derive(Debug, Default)]
pub(super) struct Resizing {
    /// The last scale-down: the count that was asked for, and who was meant to go.
    pub removal: Option<(u32, Vec<EndpointId>)>,
    /// The drains that we began and have not tried to cancel. Any other mark may be about to be cleared.
    pub drains: BTreeMap<EndpointId, Drain>,
    /// The latest mark that may yet land although no drain wants it, be it ours or an earlier leader's.
    pub stray_mark: Option<Timestamp>,
    /// Since when there have been more instances than replicas.
    pub surplus_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Drain {
    pub mark: Timestamp,
    /// When we first saw the mark in place. The drain timeout runs from then.
    pub seen: Option<Timestamp>,
}

impl Resizing {
    /// Once a scale-down is over, says so if the back end removed others than the drained instances.
    pub fn wrong_victims(&mut self, workload: &Workload) -> Option<String> {
        let (_, meant) = self.removal.take_if(|(replicas, _)| {
            workload.replicas() == *replicas && workload.live().count() as u32 <= *replicas
        })?;
        let spared: Vec<_> =
            workload.live().filter(|it| meant.contains(&it.id)).map(|it| it.name.as_str()).collect();
        (!spared.is_empty()).then(|| {
            format!(
                "Another instance was removed in place of the drained {}, which serves again.",
                spared.join(", ")
            )
        })
    }
}
