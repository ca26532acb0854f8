//! What the leader keeps in memory about a Revision. Losing it only delays a scale-down.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidegate_proto::{Load, PoolId};

use super::context::Facts;
use super::history::Diary;
use super::replica_conflict::Contest;
use super::resize::Resizing;
use crate::apps::start_state::Stage;
use crate::autoscaler::{Autoscaler, PERIOD, Situation};
use crate::engine::View;
use crate::model::Tier;
use crate::replicas::Sample;
use crate::rollout::{Answers, RevisionMetrics, Tally};
use crate::time::elapsed;

#[derive(Debug, Default)]
pub(crate) struct Activity {
    /// Load that has been reported since the last plan.
    pub samples: Vec<Sample>,
    pub diary: Diary,
    /// `None` while it has no instances and no load.
    pub(super) spell: Option<Spell>,
    /// We have known it since before it was verified, and it has had no request.
    pub untouched: bool,
    pub(super) known: bool,
    tally: Tally,
    pub(super) contest: Contest,
    pub(super) resizing: BTreeMap<Tier, Resizing>,
}

/// One stretch of being awake.
#[derive(Debug)]
pub(super) struct Spell {
    autoscaler: Autoscaler,
    evaluated: Option<Timestamp>,
    /// When we found it awake, if we did not see it wake.
    inherited: Option<Timestamp>,
    /// The autoscaler's last word.
    pub decision: u32,
    /// Since when it has lacked the instances to count as active.
    pub short_since: Option<Timestamp>,
    /// Since when it has had them.
    pub active_since: Option<Timestamp>,
    /// When it was last seen to have a request.
    pub busy_at: Option<Timestamp>,
    /// Since when it has needed no instance.
    pub idle_since: Option<Timestamp>,
}

impl RevisionMetrics for BTreeMap<PoolId, Activity> {
    fn load(&self, view: &View, pool: &PoolId) -> Option<f64> {
        self.get(pool)?.load(view)
    }

    fn answers(&self, pool: &PoolId, since: i64) -> Answers {
        self.get(pool).map(|activity| activity.tally.since(since)).unwrap_or_default()
    }
}

impl Activity {
    /// Its recent load, in its own metric. `None` while a new leader has too few samples to tell.
    fn load(&self, view: &View) -> Option<f64> {
        let Some(spell) = &self.spell else { return Some(0.0) };
        spell
            .inherited
            .is_none_or(|since| elapsed(since, view.now) > PERIOD * 2)
            .then_some(spell.autoscaler.load())
    }

    /// Brings the windows and clocks up to date, and has the autoscaler evaluate when that is due.
    pub(super) fn follow(&mut self, facts: &Facts) {
        let Facts { view, scaling, demand, .. } = facts;
        let samples = std::mem::take(&mut self.samples);
        let requested = demand.total() > 0 || samples.iter().any(|(_, load)| *load != Load::default());
        if !std::mem::replace(&mut self.known, true) {
            self.untouched = facts.record.stage == Stage::Deploying && facts.usable() == 0;
        }
        // A stop begins a new stretch of being awake, which knows nothing of earlier silences.
        self.untouched &= !(requested || facts.stopped && facts.usable() > 0);
        samples.iter().for_each(|(second, load)| self.tally.add(*second, load));

        let from_reserve = facts.workload.serves_from_reserve();
        let in_use = demand.total() > 0 || from_reserve && requested || self.leans_on_reserve(facts);
        // What was asked of an app before it slept, stopped or failed must not wake it again.
        if facts.stopped || facts.replicas() == 0 && !in_use {
            self.spell = None;
            return;
        }
        let usable = facts.usable();
        let spell = self.spell.get_or_insert_with(|| Spell::new(usable, view.now));
        let needed = if facts.record.stage == Stage::Deploying { facts.initial() } else { facts.min() };
        let short = usable < facts.capped(needed).max(1);
        // With a reserved instance, a spell outlasts a failed start, and the next one has a deadline of its own.
        let waiting = short && !(from_reserve && facts.replicas() == 0);
        spell.short_since = waiting.then(|| spell.short_since.unwrap_or(view.now));
        spell.active_since = (!short).then(|| spell.active_since.unwrap_or(view.now));
        if demand.total() > 0 {
            spell.busy_at = Some(view.now);
        }

        for (second, load) in samples {
            spell.autoscaler.record(second, load, scaling);
        }
        let waking = if usable == 0 { demand.held } else { 0 };
        let urgent = waking > 0 || requested && spell.decision == 0;
        if urgent || spell.evaluated.is_none_or(|at| view.has_waited(at, PERIOD)) {
            // Gateways leave idle pools out of their reports, so the zeros are written here.
            if (usable > 0 || from_reserve) && facts.fleet.unbroken_since(view).is_some() {
                spell.autoscaler.record(view.now.as_second() - 1, Load::default(), scaling);
            }
            let situation = Situation { ready: usable, reachable: facts.reachable, waking };
            spell.decision = spell.autoscaler.evaluate(situation, scaling, view.now);
            spell.evaluated = Some(view.now);
            view.has_waited(view.now, PERIOD);
        }
    }

    /// Whether a reserved instance has had requests lately, which ask for a full-size one as held ones do.
    pub(super) fn leans_on_reserve(&self, facts: &Facts) -> bool {
        facts.workload.serves_from_reserve() && self.spell.as_ref().is_some_and(|spell| spell.decision > 0)
    }
}

impl Spell {
    fn new(usable: u32, now: Timestamp) -> Self {
        let autoscaler = Autoscaler::new(usable, now);
        Self {
            autoscaler,
            evaluated: None,
            inherited: (usable > 0).then_some(now),
            decision: 0,
            short_since: None,
            active_since: None,
            busy_at: None,
            idle_since: None,
        }
    }
}
