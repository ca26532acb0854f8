//! A Revision as operators see it: its figures, and in plain words why it has the pods that it has.

use std::time::Duration;

use tidegate_api::{Class, Key, Period, Revision, duration, keys, scaled};

use super::types::{AppRevision, Reason, State};
use crate::apps::revisions::is_stopped;
use crate::apps::start_state::Stage;
use crate::apps::{lookup, schedule, wake_with};
use crate::engine::View;
use crate::model::{Instance, Phase};
use crate::object::conditions::{READY, Reporting, Verdict};
use crate::replicas::Fleet;
use crate::revision::{ACTIVE, Activity, BACK_OFF, Facts, RESERVE_READY, SCALE_CONTESTED};
use crate::text::{self, count, span};
use crate::time::elapsed;

/// A request that has run for this long is worth naming by itself.
const LONG_RUNNING: Duration = Duration::from_secs(5);
const MOST_CALLERS_NAMED: usize = 3;

/// What its object says, and with `live` what the leader knows too.
pub(crate) fn explain(view: &View, revision: &Revision, live: Option<(&Fleet, &Activity)>) -> AppRevision {
    let key = Key::of(&revision.metadata);
    let stored = |count: Option<i32>| count.and_then(|it| it.try_into().ok()).unwrap_or(0);
    let status = revision.status.as_ref();
    let mut it = AppRevision {
        name: key.name.clone(),
        ready_pods: stored(status.and_then(|it| it.actual_replicas)),
        desired_pods: stored(status.and_then(|it| it.desired_replicas)),
        ..AppRevision::default()
    };
    let (ready, active) =
        (Verdict::stored(revision.common(), READY), Verdict::stored(revision.common(), ACTIVE));
    let [reserve, contest] =
        [RESERVE_READY, SCALE_CONTESTED].map(|name| Verdict::stored(revision.common(), name));
    let conditions = [
        (&ready, ready.is_failed()),
        (&active, active.reason == "Draining" || active.reason == BACK_OFF),
        (&reserve, reserve.is_failed()),
        (&contest, contest.is_ok()),
    ];
    let notable = conditions.into_iter().filter(|(_, is_notable)| *is_notable);
    it.reasons.extend(notable.map(|(verdict, _)| Reason::new(&verdict.reason, &verdict.message)));
    if tidegate_api::is_stopped(&revision.metadata) && scaled::service_of(&key).is_none() {
        it.reasons.push(Reason::new("Stopped", "It was stopped by hand, and traffic does not wake it."));
    }

    let known = live.zip(view.workload(&key));
    let facts =
        known.map(|((fleet, activity), load)| (Facts::gather(view, &key, fleet, revision, load), activity));
    if let Some((facts, activity)) = &facts {
        add_figures(&mut it, facts, activity);
    }
    it.state = match (it.ready_pods, it.desired_pods) {
        (1.., 0) => State::Draining,
        _ if is_stopped(view, revision) => State::Stopped,
        _ if ready.is_failed() => State::Failing,
        (1.., _) => State::Awake,
        (0, 1..) => State::Starting,
        _ if it.reserved_pods > 0 => State::Reserved,
        // A Kubernetes Service's status has no counts.
        _ if facts.is_none() && active.is_ok() => State::Awake,
        _ if ready.is_pending() => State::Starting,
        _ => State::Asleep,
    };
    if let Some((facts, activity)) = &facts {
        let reasons = reasons(&it, facts, activity);
        it.reasons.extend(reasons);
    }
    it
}

fn add_figures(it: &mut AppRevision, facts: &Facts, Activity { diary, .. }: &Activity) {
    let Facts { view, demand, workload, .. } = facts;
    (it.ready_pods, it.desired_pods) = (facts.usable(), diary.wanted);
    it.reserved_pods =
        workload.reserved.iter().flat_map(|it| it.live()).filter(|it| it.is_usable()).count() as u32;
    it.running = demand.running.values().copied().fold(0, u32::saturating_add);
    it.held = demand.held.saturating_add(demand.passive_held);
    (it.requests, it.errors) = diary.traffic.history(view.now);
    it.cold_start = diary.cold_start();
    it.cold_starts = diary.endings;
    it.saved_pod_seconds = diary.saved(view.now).as_millis() as f64 / 1e3;
}

fn reasons(it: &AppRevision, facts: &Facts, activity: &Activity) -> Vec<Reason> {
    let said = |kind, text: &str| vec![Reason::new(kind, text)];
    match it.state {
        State::Failing => Vec::from_iter(facts.record.failure.map(|failure| {
            let (starts, ago) = (count(failure.count, "start"), span(elapsed(failure.at, facts.view.now)));
            let next = "It is tried again by itself, and sooner if a request asks for it";
            Reason::new("FailedStarts", format!("{starts} in a row failed, the last {ago} ago. {next}."))
        })),
        State::Starting => vec![starting(it, facts)],
        State::Awake => awake(it, facts, activity),
        State::Draining => Vec::from_iter(open_request(facts, activity)),
        State::Reserved => {
            said("Reserved", "A reserved pod serves it, and a request starts a full-size one.")
        }
        State::Asleep if facts.retired => said("NoShare", "No route gives it traffic."),
        State::Asleep => said("Asleep", "It sleeps until the next request."),
        _ => Vec::new(),
    }
}

fn starting(it: &AppRevision, facts: &Facts) -> Reason {
    let any = |test: fn(&Instance) -> bool| facts.live().any(test);
    let awaited = match facts.workload.scale {
        None if scaled::service_of(facts.key).is_some() => "its workload to be found",
        None => "its workload, which is made once its image tags are resolved",
        Some(_) if facts.terms.ceiling == 0 => "an older Revision to give up a pod",
        Some(_) if any(|it| it.running || it.phase == Phase::Unready) => {
            "its pod to pass the readiness probe"
        }
        Some(_) if any(|it| it.scheduled) => "its pod's image, volumes and containers",
        Some(_) if any(|_| true) => "a node for its pod",
        Some(_) => "its pod to be created",
    };
    let held = if it.held > 0 { format!(", and holds {}", count(it.held, "request")) } else { String::new() };
    Reason::new("Starting", format!("It waits for {awaited}{held}."))
}

fn awake(it: &AppRevision, facts: &Facts, activity: &Activity) -> Vec<Reason> {
    let Facts { view, scaling, .. } = facts;
    let mut reasons = Vec::from_iter(open_request(facts, activity));
    reasons.extend(callers(facts, activity));
    reasons.extend(minimum(facts));
    for dependent in wake_with::needed_by(view, facts.key) {
        let text = format!("{} is up, and names it in {}.", dependent.name, keys::WAKE_WITH);
        reasons.push(Reason::new("Dependency", text));
    }
    if facts.terms.floor > 0 {
        let pods = count(facts.terms.floor, "pod");
        reasons
            .push(Reason::new("Rollout", format!("A rollout keeps {pods} up for the traffic that it gets.")));
    }
    if scaling.class != Class::Kpa || facts.workload.is_autoscaled() && facts.replicas() > 1 {
        reasons.push(Reason::new("OtherAutoscaler", "Another autoscaler sets its number of pods."));
    } else if facts.fleet.unbroken_since(view).is_none() {
        let text = "A gateway is not reporting, and nothing scales down while its load is unknown.";
        reasons.push(Reason::new("SilentGateway", text));
    }
    if reasons.is_empty() {
        reasons.push(idle(facts, activity));
    }
    if it.held > 0 {
        let at_most = scaling.max.filter(|max| it.desired_pods >= *max);
        let limit = at_most.map(|max| format!(", and max-scale allows no more than {}", count(max, "pod")));
        let (held, limit) = (count(it.held, "request"), limit.unwrap_or_default());
        reasons.push(Reason::new("Full", format!("It holds {held} for want of a free slot{limit}.")));
    }
    reasons.extend(crash_loop(facts));
    reasons
}

/// Names one pod that keeps crashing while others serve, which no condition does.
fn crash_loop(facts: &Facts) -> Option<Reason> {
    let mut unready = facts.live().filter(|instance| instance.phase == Phase::Unready);
    let (name, fault) = unready.find_map(|instance| Some((&instance.name, instance.fault.as_ref()?)))?;
    Some(Reason::new(&fault.reason, format!("Its pod {name} is failing. {}", fault.message)))
}

fn open_request(facts: &Facts, activity: &Activity) -> Option<Reason> {
    let open = activity.diary.traffic.oldest(facts.view.now).filter(|_| facts.demand.total() > 0)?;
    let age = Some(elapsed(open.since, facts.view.now)).filter(|age| *age >= LONG_RUNNING)?;
    let what = open.caller.as_ref().map_or_else(|| "A request".into(), text::caller);
    Some(Reason::new("OpenRequest", format!("{what} has been open for {}.", span(age))))
}

/// Those whose requests still count towards the load.
fn callers(facts: &Facts, activity: &Activity) -> Vec<Reason> {
    let (traffic, now) = (&activity.diary.traffic, facts.view.now);
    let open = traffic.oldest(now).filter(|open| elapsed(open.since, now) >= LONG_RUNNING);
    let mut callers = traffic.callers(facts.scaling.window.saturating_add(facts.scaling.down_delay), now);
    callers.retain(|it| {
        it.interval().is_some() || open.is_none_or(|open| open.caller.as_ref() != Some(&it.caller))
    });
    let reasons = callers.into_iter().take(MOST_CALLERS_NAMED).map(|regular| {
        let (who, ago) = (text::caller(&regular.caller), span(elapsed(regular.last, now)));
        // Gateways sample one request a second, so a shorter interval cannot be told.
        match regular.interval().map(|interval| Duration::from_secs_f64(interval.as_secs_f64().round())) {
            Some(interval) if interval > Duration::from_secs(1) => {
                let (every, paths) = (span(interval), keys::NO_WAKE_PATHS);
                let hint = format!("If that is a monitor, {paths} lets the app sleep");
                Reason::new("Poller", format!("{who} comes about every {every}, last {ago} ago. {hint}."))
            }
            Some(_) => {
                Reason::new("Requests", format!("{who} comes every second or more often, last {ago} ago."))
            }
            None => Reason::new("Requests", format!("{who} came {ago} ago.")),
        }
    });
    reasons.collect()
}

fn minimum(facts: &Facts) -> Option<Reason> {
    let Facts { view, scaling, revision, .. } = facts;
    let pods = count(Some(facts.min()).filter(|min| *min > 0)?, "pod");
    let hours = lookup::service_of(view, &revision.metadata).and_then(|it| schedule::schedule(view, it));
    Some(match hours {
        Some((schedule, Period::Warm)) => {
            let end =
                schedule.next_change(view.now).map(|(at, _)| format!(" until {}", schedule.describe(at)));
            Reason::new("WarmHours", format!("Its warm hours keep {pods} up{}.", end.unwrap_or_default()))
        }
        _ if scaling.min == 0 => Reason::new("MinScale", "The setting enable-scale-to-zero is off."),
        _ => Reason::new("MinScale", format!("Its min-scale keeps {pods} up.")),
    })
}

fn idle(facts: &Facts, activity: &Activity) -> Reason {
    let Facts { view, scaling, demand, .. } = facts;
    if demand.total() > 0 {
        return Reason::new("Requests", format!("It is answering {}.", count(demand.total(), "request")));
    }
    if facts.record.stage == Stage::Deploying || activity.untouched {
        return Reason::new(
            "Verifying",
            "It was started to show that it can, and sleeps if no request comes.",
        );
    }
    let quiet = activity.diary.traffic.last_busy.map_or_else(
        || "No request has been seen".into(),
        |busy| format!("Its last request ended {} ago", span(elapsed(busy, view.now))),
    );
    let extras = [("scale-down-delay", scaling.down_delay), ("retention period", scaling.retention)];
    let extras = extras.into_iter().filter(|(_, wait)| !wait.is_zero());
    let extras: String =
        extras.map(|(name, wait)| format!(", then its {name} of {}", duration::format(wait))).collect();
    let window = duration::format(scaling.window);
    Reason::new("Idle", format!("{quiet}. It sleeps after a quiet window of {window}{extras}."))
}
