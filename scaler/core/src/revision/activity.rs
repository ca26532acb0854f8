//! The leader's in-memory state for one Revision: its load windows and its timers.
//!
//! A new leader starts without it. That only delays a scale-down, so none of it is stored.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidegate_proto::{Load, PoolId};

use super::busy::BusyChecks;
use super::context::RevisionContext;
use super::history::History;
use super::replica_conflict::ReplicaConflict;
use super::resize::ScaleDown;
use super::template_check;
use crate::apps::start_state::Stage;
use crate::autoscaler::{Autoscaler, PERIOD, Snapshot};
use crate::capacity::{Allowance, QUIET_AFTER};
use crate::engine::View;
use crate::object::conditions::{self, ACTIVE, HasStatus};
use crate::replicas::Sample;
use crate::rollout::{ResponseCounts, ResponseWindow, RevisionMetrics};
use crate::time::elapsed;

/// The reason of `Active` once the load has gone.
pub(super) const NO_TRAFFIC: &str = "NoTraffic";

#[derive(Debug, Default)]
pub(crate) struct Activity {
    /// The load that has been reported since the reconciler last ran.
    pub samples: Vec<Sample>,
    pub history: History,
    /// `None` while it has no instances and no load.
    pub(super) period: Option<Box<ActivePeriod>>,
    /// It was started only to show that it can start. This leader has seen it since then, and it has had no request.
    pub never_requested: bool,
    /// Whether `update` has run before.
    pub(super) known: bool,
    responses: ResponseWindow,
    pub(super) conflict: ReplicaConflict,
    /// That of the full-size instances, and that of the reserved ones.
    pub(super) scale_downs: [ScaleDown; 2],
    pub busy: BusyChecks,
    /// When an instance was last told to doze or to wake.
    pub(super) last_resize: Option<Timestamp>,
    /// The untried template that an existing workload had when it was last at zero.
    pub(super) started_with: Option<String>,
    /// What its capacity group allows it, if it is in one.
    pub allowance: Option<Box<Allowance>>,
}

/// The time from a Revision's wake until it is back at zero.
#[derive(Debug)]
pub(super) struct ActivePeriod {
    autoscaler: Autoscaler,
    evaluated: Option<Timestamp>,
    /// When this leader found the Revision already running, if it did not see it wake.
    inherited: Option<Timestamp>,
    /// The number of instances from the autoscaler's last evaluation.
    pub decision: u32,
    /// Since when it has had too few ready instances to count as active. The progress deadline runs from then.
    pub short_since: Option<Timestamp>,
    /// Since when it has had enough ready instances.
    pub active_since: Option<Timestamp>,
    /// When it was last seen with a request in flight.
    pub busy_at: Option<Timestamp>,
    /// The same, but counting requests that were over before they were reported.
    pub last_request: Option<Timestamp>,
    /// When the arrival of a request was last reported.
    last_arrival: Option<Timestamp>,
    /// The same, counting only requests that came within about a second of another.
    pub last_repeated_request: Option<Timestamp>,
    /// Since when it has had any ready instance.
    pub usable_since: Option<Timestamp>,
    /// When an earlier leader found that the load had gone, unless a request has come since. Without this, an
    /// `idle-timeout` of days would start again with each change of leader.
    pub inherited_idle: Option<Timestamp>,
    /// The load has gone and no request has come since, even if a silent gateway now leaves that in doubt. This keeps
    /// the time in the status from which the next leader inherits. It is tracked only for the apps that need it.
    pub has_been_idle: bool,
    /// Since when its load has called for no instance.
    pub idle_since: Option<Timestamp>,
    /// Since when nothing else has called for one either, such as a retention period.
    pub unneeded_since: Option<Timestamp>,
    /// Since when its last instance has stayed only for slow passive requests.
    pub waits_for_passive_since: Option<Timestamp>,
    /// Since when an instance has been unable to grow back.
    pub undersized_since: Option<Timestamp>,
}

impl RevisionMetrics for BTreeMap<PoolId, Box<Activity>> {
    fn load(&self, view: &View, pool: &PoolId) -> Option<f64> {
        self.get(pool)?.load(view)
    }

    fn responses(&self, pool: &PoolId, since: i64) -> ResponseCounts {
        self.get(pool).map(|activity| activity.responses.since(since)).unwrap_or_default()
    }
}

impl Activity {
    /// Its recent load, in its own metric. `None` while a new leader has too few samples to tell.
    fn load(&self, view: &View) -> Option<f64> {
        let Some(period) = &self.period else { return Some(0.0) };
        period
            .inherited
            .is_none_or(|since| elapsed(since, view.now) > PERIOD * 2)
            .then_some(period.autoscaler.load())
    }

    /// Records the new samples, updates the timers, and runs the autoscaler if an evaluation is due.
    pub(super) fn update(&mut self, context: &RevisionContext) {
        let RevisionContext { view, scaling, demand, .. } = context;
        let samples = std::mem::take(&mut self.samples);
        let requested = demand.total() > 0 || samples.iter().any(|(_, load)| *load != Load::default());
        if !self.known {
            self.known = true;
            self.never_requested = context.start_state.stage == Stage::Deploying && context.usable() == 0;
        }
        if context.replicas() == 0 {
            self.started_with = template_check::untried(context).map(String::from);
            self.never_requested |= self.started_with.is_some();
        }
        // A stop ends the active period. The next period could not tell whether requests went unreported in this one,
        // so a stop also clears the flag.
        if requested || context.stopped && context.usable() > 0 {
            self.never_requested = false;
        }
        for (second, load) in &samples {
            self.responses.add(*second, load);
        }

        let from_reserve = context.workload.serves_from_reserve();
        let in_use = demand.total() > 0 || from_reserve && requested || self.has_load_on_reserve(context);
        // The windows are dropped at zero. Load from before the Revision slept, stopped or failed would otherwise
        // wake it again.
        if context.stopped || context.replicas() == 0 && !in_use {
            self.period = None;
            return;
        }
        let (usable, waits_for_capacity) = (context.usable(), self.waits_for_capacity().is_some());
        let period = self.period.get_or_insert_with(|| Box::new(ActivePeriod::new(context)));
        let needed =
            if context.start_state.stage == Stage::Deploying { context.initial() } else { context.min() };
        let short = usable < context.capped(needed).max(1);
        // A reserved instance keeps the period going after a failed start, and so do requests that wait for a
        // dependency or for capacity. The timer does not run at those times, so that each start gets a whole progress deadline.
        let waiting = short
            && !(from_reserve && context.replicas() == 0)
            && context.awaited.is_none()
            && !waits_for_capacity;
        period.usable_since = (usable > 0).then(|| period.usable_since.unwrap_or(view.now));
        period.short_since = waiting.then(|| period.short_since.unwrap_or(view.now));
        period.active_since = (!short).then(|| period.active_since.unwrap_or(view.now));
        if demand.total() > 0 {
            period.busy_at = Some(view.now);
        }
        if requested {
            period.last_request = Some(view.now);
        }
        if requested || short || !(context.sleep.dozes || context.sleep.idle_timeout.is_some()) {
            period.inherited_idle = None;
            period.has_been_idle = false;
        } else if period.idle_since.or(period.inherited_idle).is_some() {
            period.has_been_idle = true;
        }

        for (second, load) in samples {
            period.note_arrivals(load.arrivals, view.now);
            period.autoscaler.record(second, load, scaling);
        }
        let waking = if usable == 0 { demand.held } else { 0 };
        let urgent = waking > 0 || requested && period.decision == 0;
        if urgent || period.evaluated.is_none_or(|at| view.has_elapsed(at, PERIOD)) {
            // Gateways leave idle pools out of their reports, so the zero samples are recorded here, provided that
            // every gateway is reporting.
            if (usable > 0 || from_reserve) && context.gateways.gapless_since(view).is_some() {
                period.autoscaler.record(view.now.as_second() - 1, Load::default(), scaling);
            }
            let snapshot = Snapshot { ready: usable, reachable: context.reachable, waking };
            period.decision = period.autoscaler.evaluate(snapshot, scaling, view.now);
            period.evaluated = Some(view.now);
            view.requeue_after(PERIOD);
        }
    }

    /// Who is in its way, if it waits for the units of its capacity group.
    pub fn waits_for_capacity(&self) -> Option<&str> {
        self.allowance.as_ref()?.waiting.as_deref()
    }

    /// Whether a reserved instance has had requests recently. Like held requests, these call for a full-size
    /// instance.
    pub(super) fn has_load_on_reserve(&self, context: &RevisionContext) -> bool {
        context.workload.serves_from_reserve()
            && self.period.as_ref().is_some_and(|period| period.decision > 0)
    }
}

impl ActivePeriod {
    fn new(context: &RevisionContext) -> Self {
        let (usable, now) = (context.usable(), context.view.now);
        let autoscaler = Autoscaler::new(usable, now);
        Self {
            autoscaler,
            evaluated: None,
            inherited: (usable > 0).then_some(now),
            decision: 0,
            short_since: None,
            active_since: None,
            busy_at: None,
            last_request: None,
            last_arrival: None,
            last_repeated_request: None,
            usable_since: None,
            inherited_idle: conditions::since(context.revision.common(), ACTIVE, NO_TRAFFIC),
            has_been_idle: false,
            idle_since: None,
            unneeded_since: None,
            waits_for_passive_since: None,
            undersized_since: None,
        }
    }

    fn note_arrivals(&mut self, arrivals: u32, now: Timestamp) {
        if arrivals == 0 {
            return;
        }
        let previous = self.last_arrival.replace(now);
        if arrivals > 1 || previous.is_some_and(|at| elapsed(at, now) < QUIET_AFTER) {
            self.last_repeated_request = Some(now);
        }
    }
}
