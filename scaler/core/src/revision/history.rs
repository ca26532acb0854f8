//! The leader's record of a Revision's cold starts, callers and saved pod time, for the overview.
//!
//! No decision reads it, and it never requeues the reconciler.

use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::Period;
use tidegate_proto::{Caller, EndpointId, PoolReport};

use super::cold_start::{ColdStart, Ending, Endings, Step, Stopwatch};
use super::context::RevisionContext;
use super::recent_traffic::RecentTraffic;
use super::template_check;
use crate::apps::start_state::{Stage, StartState};
use crate::apps::{lookup, schedule, wake_with};
use crate::text;
use crate::time::elapsed;

/// How long a cold start's record stays open after the pod is ready, for a late Event or report.
const LATE_REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for the request behind a wake. A follower's scale write can be observed before its report
/// arrives.
const TRIGGER_REPORT_TIMEOUT: Duration = Duration::from_secs(1);

const REQUEST: &str = "request";
const EXTERNAL: &str = "external";

#[derive(Debug, Default)]
pub(crate) struct History {
    pub traffic: RecentTraffic,
    /// Starts that have ended, for the driver to log and count.
    pub finished: Vec<ColdStart>,
    pub endings: Endings,
    /// The count that the reconciler last decided on. The status shows it a moment later.
    pub wanted: u32,
    /// Whether the count was zero at the last run. It starts as false, because a new leader cannot time a start that
    /// it did not see begin.
    was_at_zero: bool,
    /// The first request that is held now: when it arrived, and what it is.
    first_held: Option<(Timestamp, Option<Caller>)>,
    starting: Option<Start>,
    last: Option<ColdStart>,
    saving_since: Option<Timestamp>,
    saved: Duration,
}

/// A cold start that is under way.
#[derive(Debug)]
struct Start {
    cold_start: ColdStart,
    stopwatch: Stopwatch,
    noticed: Timestamp,
    instances: Vec<EndpointId>,
    /// When a gateway last reported that the waking request had no response yet.
    awaited: Timestamp,
}

impl History {
    /// Records the callers in a gateway's report. `clock` is that gateway's time when it made the report.
    pub fn on_report(&mut self, report: &PoolReport, clock: Duration, now: Timestamp) {
        let ago = |age: Duration| now.checked_sub(age).unwrap_or(now);
        let callers = report.callers.as_deref();
        let waking = callers.and_then(|callers| callers.waking.as_ref());
        if report.held > report.passive_held {
            let (_, caller) = self.first_held.get_or_insert((ago(report.oldest_held), None));
            *caller = caller.take().or_else(|| waking.cloned());
        }
        let Some(callers) = callers else { return };
        if let Some(caller) = &callers.recent {
            self.traffic.record_caller(caller, now);
            if self.starting.as_ref().is_some_and(|start| start.stopwatch.at(Step::Ready).is_none()) {
                self.traffic.restart_intervals();
            }
        }
        if let Some(arrived) = callers.oldest_since {
            self.traffic.record_open_request(
                ago(clock.saturating_sub(arrived)),
                callers.oldest.as_ref(),
                now,
            );
        }
        let Some(start) = &mut self.starting else { return };
        match callers.first_answer.map(|answered| ago(clock.saturating_sub(answered))) {
            Some(answered) if answered >= start.noticed => start.stopwatch.stamp(Step::FirstByte, answered),
            None if waking.is_some() => start.awaited = now,
            _ => {}
        }
    }

    pub fn image_pulled(&mut self, instance: &EndpointId, now: Timestamp) {
        if let Some(start) = self.starting.as_mut().filter(|start| start.instances.contains(instance)) {
            start.stopwatch.pulled(now);
        }
    }

    /// Records the result of one run of the reconciler. `start_state` is the new state, which is about to be stored.
    pub(super) fn update(&mut self, context: &RevisionContext, wanted: u32, start_state: StartState) {
        let (now, at_zero) = (context.view.now, context.replicas() == 0);
        self.wanted = wanted;
        if context.demand.held == 0 {
            self.first_held = None;
        }
        self.review_start(context, wanted, start_state);

        let was_at_zero = std::mem::replace(&mut self.was_at_zero, at_zero);
        let wakes = if at_zero { wanted > 0 && context.workload.scale.is_some() } else { was_at_zero };
        if wakes && self.starting.is_none() {
            self.starting = Some(self.begin(context, start_state));
            self.review_start(context, wanted, start_state);
        }
        if at_zero && !was_at_zero {
            self.traffic.forget_callers();
        }

        // A Revision that nothing routes to, or that cannot run, would have had no pod anyway.
        let saves = context.workload.all_instances().next().is_none()
            && at_zero
            && context.gets_traffic()
            && start_state.failure.is_none()
            && start_state.stage != Stage::Deploying;
        self.saved = self.saved(now);
        self.saving_since = saves.then_some(now);
    }

    /// For how long the Revision has had no pod, where without scaling to zero it would have had one.
    pub fn saved(&self, now: Timestamp) -> Duration {
        self.saved + self.saving_since.map_or(Duration::ZERO, |since| elapsed(since, now))
    }

    pub fn is_saving(&self) -> bool {
        self.saving_since.is_some()
    }

    pub fn latest_cold_start(&self) -> Option<ColdStart> {
        let so_far =
            |start: &Start| start.to_cold_start(start.stopwatch.at(Step::Ready).map(|_| Ending::Ready));
        self.starting.as_ref().map(so_far).or_else(|| self.last.clone())
    }

    fn begin(&self, context: &RevisionContext, start_state: StartState) -> Start {
        let now = context.view.now;
        let is_new = start_state.stage == Stage::Deploying && start_state.failure.is_none();
        let mut cold_start = ColdStart { began: now, ..ColdStart::default() };
        let of_reserve =
            self.traffic.callers(LATE_REPORT_TIMEOUT, now).first().map(|recent| recent.caller.clone());
        match &self.first_held {
            Some((arrived, caller)) if !is_new => {
                attribute_to_request(&mut cold_start, *arrived, caller.clone())
            }
            None if of_reserve.is_some() && context.workload.serves_from_reserve() => {
                attribute_to_request(&mut cold_start, now, of_reserve);
            }
            _ => {
                let (trigger, cause) = other_trigger(context, start_state);
                cold_start.trigger = trigger.into();
                cold_start.cause = cause;
            }
        }
        Start { cold_start, stopwatch: Stopwatch::default(), noticed: now, instances: vec![], awaited: now }
    }

    /// Times the steps of the cold start that is under way, and closes its record once it has ended.
    fn review_start(&mut self, context: &RevisionContext, wanted: u32, start_state: StartState) {
        let Some(start) = &mut self.starting else { return };
        let now = context.view.now;
        let unexplained =
            start.cold_start.trigger == EXTERNAL && elapsed(start.noticed, now) < TRIGGER_REPORT_TIMEOUT;
        let unnamed = start.cold_start.trigger == REQUEST && start.cold_start.caller.is_none();
        if let Some((arrived, caller)) = self.first_held.as_ref().filter(|_| unexplained || unnamed) {
            attribute_to_request(&mut start.cold_start, *arrived, caller.clone());
        }
        start.observe(context);

        let ending = match start.stopwatch.at(Step::Ready) {
            Some(ready) => {
                let last_update = if start.stopwatch.at(Step::FirstByte).is_some() {
                    ready
                } else {
                    start.awaited.max(ready)
                };
                (elapsed(last_update, now) >= LATE_REPORT_TIMEOUT || context.replicas() == 0)
                    .then_some(Ending::Ready)
            }
            None if start_state.failure.is_some_and(|failure| failure.at >= start.noticed) => {
                Some(Ending::Failed)
            }
            None => (context.replicas() == 0 && wanted == 0).then_some(Ending::Abandoned),
        };
        match ending {
            None => return,
            Some(Ending::Ready) => self.endings.ready += 1,
            Some(Ending::Failed) => self.endings.failed += 1,
            Some(Ending::Abandoned) => self.endings.abandoned += 1,
        }
        let cold_start = start.to_cold_start(ending);
        self.starting = None;
        self.last = Some(cold_start.clone());
        self.finished.push(cold_start);
    }
}

impl Start {
    fn observe(&mut self, context: &RevisionContext) {
        if context.replicas() == 0 || self.stopwatch.at(Step::Ready).is_some() {
            return;
        }
        // An instance with a drain mark is left over from before the Revision went to zero.
        let fresh = || context.live().filter(|instance| instance.draining.is_none());
        self.instances = fresh().map(|instance| instance.id.clone()).collect();
        for (step, done) in [
            (Step::ScaleWrite, true),
            (Step::Scheduled, fresh().any(|instance| instance.scheduled)),
            (Step::Started, fresh().any(|instance| instance.running || instance.is_usable())),
            (Step::Ready, fresh().any(|instance| instance.is_usable())),
        ] {
            if done {
                self.stopwatch.stamp(step, context.view.now);
            }
        }
    }

    fn to_cold_start(&self, ending: Option<Ending>) -> ColdStart {
        ColdStart { ending, phases: self.stopwatch.laps(self.cold_start.began), ..self.cold_start.clone() }
    }
}

fn attribute_to_request(start: &mut ColdStart, arrived: Timestamp, caller: Option<Caller>) {
    start.began = start.began.min(arrived);
    start.trigger = REQUEST.into();
    start.cause = caller.as_ref().map_or_else(|| "a request".into(), text::caller);
    start.caller = caller;
}

fn other_trigger(context: &RevisionContext, start_state: StartState) -> (&'static str, String) {
    let RevisionContext { view, revision, .. } = context;
    let hours =
        lookup::service_of(view, &revision.metadata).and_then(|service| schedule::current(view, service));
    let dependents = Vec::from_iter(wake_with::needed_by(view, context.key).into_iter().map(|key| key.name));
    if !dependents.is_empty() {
        ("dependency", format!("{}, which wakes with it", dependents.join(" and ")))
    } else if context.needed {
        ("manual", "`tidegate wake`".into())
    } else if template_check::untried(context).is_some() {
        ("deploy", "a change of its template".into())
    } else if start_state.failure.is_some() {
        ("retry", "another try after a failed start".into())
    } else if start_state.stage == Stage::Deploying {
        ("deploy", "its first deployment".into())
    } else if context.bounds.floor > 0 {
        ("rollout", "a rollout".into())
    } else if hours.is_some_and(|(_, period)| period == Period::Warm) {
        ("schedule", "its warm hours".into())
    } else if context.min() > 0 {
        ("min_scale", "its min-scale".into())
    } else {
        (EXTERNAL, "another autoscaler, or someone who scaled it by hand".into())
    }
}
