//! What the leader notes of a Revision for operators. No decision rests on it, and it sets no alarm.

use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::Period;
use tidegate_proto::{Caller, EndpointId, PoolReport};

use super::cold_start::{ColdStart, Ending, Endings, Step, Stopwatch};
use super::context::Facts;
use super::recent_traffic::Traffic;
use crate::apps::start_state::{Record, Stage};
use crate::apps::{lookup, schedule, wake_with};
use crate::text;
use crate::time::elapsed;

/// How long the record of a start stays open for a late Event or report.
const STRAGGLERS_TAKE: Duration = Duration::from_secs(2);
/// Another scaler's write can be seen ahead of the report that explains it.
const REPORT_TAKES: Duration = Duration::from_secs(1);

const REQUEST: &str = "request";
const EXTERNAL: &str = "external";

#[derive(Debug, Default)]
pub(crate) struct Diary {
    pub traffic: Traffic,
    /// Starts that have ended, for the driver to log and count.
    pub finished: Vec<ColdStart>,
    pub endings: Endings,
    /// The last plan's count, which reaches the status a moment later.
    pub wanted: u32,
    /// False at first, since a start that a new leader did not see begin cannot be timed.
    was_at_zero: bool,
    /// The first request that is held now: when it arrived, and what it is.
    first_held: Option<(Timestamp, Option<Caller>)>,
    starting: Option<Start>,
    last: Option<ColdStart>,
    saving_since: Option<Timestamp>,
    saved: Duration,
}

#[derive(Debug)]
struct Start {
    record: ColdStart,
    watch: Stopwatch,
    noticed: Timestamp,
    instances: Vec<EndpointId>,
    /// When a gateway last said that it had no answer yet.
    awaited: Timestamp,
}

impl Diary {
    /// `clock` is the reporting gateway's.
    pub fn hear(&mut self, report: &PoolReport, clock: Duration, now: Timestamp) {
        let ago = |age: Duration| now.checked_sub(age).unwrap_or(now);
        let callers = report.callers.as_deref();
        let waking = callers.and_then(|it| it.waking.as_ref());
        if report.held > report.passive_held {
            let (_, caller) = self.first_held.get_or_insert((ago(report.oldest_held), None));
            *caller = caller.take().or_else(|| waking.cloned());
        }
        let Some(callers) = callers else { return };
        callers.recent.iter().for_each(|caller| self.traffic.saw(caller, now));
        if let Some(arrived) = callers.oldest_since {
            self.traffic.saw_open(ago(clock.saturating_sub(arrived)), callers.oldest.as_ref(), now);
        }
        let Some(start) = &mut self.starting else { return };
        match callers.first_answer.map(|answered| ago(clock.saturating_sub(answered))) {
            Some(answered) if answered >= start.noticed => start.watch.stamp(Step::FirstByte, answered),
            None if waking.is_some() => start.awaited = now,
            _ => {}
        }
    }

    pub fn image_pulled(&mut self, instance: &EndpointId, now: Timestamp) {
        if let Some(start) = self.starting.as_mut().filter(|start| start.instances.contains(instance)) {
            start.watch.pulled(now);
        }
    }

    /// Takes note of a plan. `record` is the one about to be stored.
    pub(super) fn follow(&mut self, facts: &Facts, wanted: u32, record: Record) {
        let (now, at_zero) = (facts.view.now, facts.replicas() == 0);
        self.wanted = wanted;
        self.first_held.take_if(|_| facts.demand.held == 0);
        self.review_start(facts, wanted, record);

        let was_at_zero = std::mem::replace(&mut self.was_at_zero, at_zero);
        let wakes = if at_zero { wanted > 0 && facts.workload.scale.is_some() } else { was_at_zero };
        if wakes && self.starting.is_none() {
            self.starting = Some(self.begin(facts, record));
            self.review_start(facts, wanted, record);
        }
        if at_zero && !was_at_zero {
            self.traffic.forget_callers();
        }

        // A Revision that nothing routes to, or that cannot run, would have had no pod anyway.
        let saves = facts.workload.all_instances().next().is_none()
            && at_zero
            && !facts.retired
            && record.failure.is_none()
            && record.stage != Stage::Deploying;
        self.saved = self.saved(now);
        self.saving_since = saves.then_some(now);
    }

    pub fn saved(&self, now: Timestamp) -> Duration {
        self.saved + self.saving_since.map_or(Duration::ZERO, |since| elapsed(since, now))
    }

    pub fn cold_start(&self) -> Option<ColdStart> {
        let so_far = |start: &Start| start.record(start.watch.at(Step::Ready).map(|_| Ending::Ready));
        self.starting.as_ref().map(so_far).or_else(|| self.last.clone())
    }

    fn begin(&self, facts: &Facts, record: Record) -> Start {
        let now = facts.view.now;
        let is_new = record.stage == Stage::Deploying && record.failure.is_none();
        let mut cold_start = ColdStart { began: now, ..ColdStart::default() };
        let of_reserve = self.traffic.callers(STRAGGLERS_TAKE, now).first().map(|it| it.caller.clone());
        match &self.first_held {
            Some((arrived, caller)) if !is_new => blame(&mut cold_start, *arrived, caller.clone()),
            None if of_reserve.is_some() && facts.workload.serves_from_reserve() => {
                blame(&mut cold_start, now, of_reserve);
            }
            _ => {
                let (trigger, cause) = other_trigger(facts, record);
                (cold_start.trigger, cold_start.cause) = (trigger.into(), cause);
            }
        }
        Start {
            record: cold_start,
            watch: Stopwatch::default(),
            noticed: now,
            instances: vec![],
            awaited: now,
        }
    }

    fn review_start(&mut self, facts: &Facts, wanted: u32, record: Record) {
        let Some(start) = &mut self.starting else { return };
        let now = facts.view.now;
        let unexplained = start.record.trigger == EXTERNAL && elapsed(start.noticed, now) < REPORT_TAKES;
        let unnamed = start.record.trigger == REQUEST && start.record.caller.is_none();
        if let Some((arrived, caller)) = self.first_held.as_ref().filter(|_| unexplained || unnamed) {
            blame(&mut start.record, *arrived, caller.clone());
        }
        start.observe(facts);

        let ending = match start.watch.at(Step::Ready) {
            Some(ready) => {
                let news =
                    if start.watch.at(Step::FirstByte).is_some() { ready } else { start.awaited.max(ready) };
                (elapsed(news, now) >= STRAGGLERS_TAKE || facts.replicas() == 0).then_some(Ending::Ready)
            }
            None if record.failure.is_some_and(|it| it.at >= start.noticed) => Some(Ending::Failed),
            None => (facts.replicas() == 0 && wanted == 0).then_some(Ending::Abandoned),
        };
        *match ending {
            None => return,
            Some(Ending::Ready) => &mut self.endings.ready,
            Some(Ending::Failed) => &mut self.endings.failed,
            Some(Ending::Abandoned) => &mut self.endings.abandoned,
        } += 1;
        self.last = self.starting.take().map(|start| start.record(ending));
        self.finished.extend(self.last.clone());
    }
}

impl Start {
    fn observe(&mut self, facts: &Facts) {
        if facts.replicas() == 0 || self.watch.at(Step::Ready).is_some() {
            return;
        }
        // One that is marked is left over from before the sleep.
        let fresh = || facts.live().filter(|instance| instance.draining.is_none());
        self.instances = fresh().map(|instance| instance.id.clone()).collect();
        for (step, done) in [
            (Step::ScaleWrite, true),
            (Step::Scheduled, fresh().any(|it| it.scheduled)),
            (Step::Started, fresh().any(|it| it.running || it.is_usable())),
            (Step::Ready, fresh().any(|it| it.is_usable())),
        ] {
            if done {
                self.watch.stamp(step, facts.view.now);
            }
        }
    }

    fn record(&self, ending: Option<Ending>) -> ColdStart {
        ColdStart { ending, phases: self.watch.laps(self.record.began), ..self.record.clone() }
    }
}

fn blame(start: &mut ColdStart, arrived: Timestamp, caller: Option<Caller>) {
    start.began = start.began.min(arrived);
    start.trigger = REQUEST.into();
    start.cause = caller.as_ref().map_or_else(|| "a request".into(), text::caller);
    start.caller = caller;
}

fn other_trigger(facts: &Facts, record: Record) -> (&'static str, String) {
    let Facts { view, revision, .. } = facts;
    let hours = lookup::service_of(view, &revision.metadata).and_then(|it| schedule::schedule(view, it));
    if facts.needed {
        let names = Vec::from_iter(wake_with::needed_by(view, facts.key).map(|key| key.name));
        ("dependency", format!("{}, which wakes with it", names.join(" and ")))
    } else if record.failure.is_some() {
        ("retry", "another try after a failed start".into())
    } else if record.stage == Stage::Deploying {
        ("deploy", "its first deployment".into())
    } else if facts.terms.floor > 0 {
        ("rollout", "a rollout".into())
    } else if hours.is_some_and(|(_, period)| period == Period::Warm) {
        ("schedule", "its warm hours".into())
    } else if facts.min() > 0 {
        ("min_scale", "its min-scale".into())
    } else {
        (EXTERNAL, "another autoscaler, or someone who scaled it by hand".into())
    }
}
