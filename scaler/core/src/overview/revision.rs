//! Describes one Revision for operators: its figures, and why it has the pods that it has.

use std::time::Duration;

use tidegate_api::{Class, Key, Period, Revision, dependencies, duration, keys, scaled};
use tidegate_proto::Caller;

use super::sleep;
use super::types::{AppRevision, Reason, State};
use crate::apps::revisions::is_stopped;
use crate::apps::start_state::Stage;
use crate::apps::{lookup, schedule, wake_with};
use crate::engine::View;
use crate::model::{Instance, Phase};
use crate::object::conditions::{ACTIVE, ConditionState, HasStatus, READY};
use crate::replicas::GatewayReplicas;
use crate::revision::{
    Activity, BACK_OFF, DOZE_READY, DOZING, RESERVE_READY, RevisionContext, SCALE_CONTESTED,
    WAITING_FOR_CAPACITY,
};
use crate::text::{self, pluralize, span};
use crate::time::elapsed;

/// A request that has run for this long is worth naming by itself.
const LONG_RUNNING: Duration = Duration::from_secs(5);
const MAX_CALLERS_NAMED: usize = 3;

/// Describes a Revision from its status and, if `live` is given, from what the leader has measured.
pub(crate) fn explain(
    view: &View,
    revision: &Revision,
    live: Option<(&GatewayReplicas, &Activity)>,
) -> AppRevision {
    let key = Key::from_meta(&revision.metadata);
    let stored = |count: Option<i32>| count.and_then(|count| count.try_into().ok()).unwrap_or(0);
    let status = revision.status.as_ref();
    let mut summary = AppRevision {
        name: key.name.clone(),
        ready_pods: stored(status.and_then(|status| status.actual_replicas)),
        desired_pods: stored(status.and_then(|status| status.desired_replicas)),
        ..AppRevision::default()
    };
    let (ready, active) =
        (ConditionState::stored(revision.common(), READY), ConditionState::stored(revision.common(), ACTIVE));
    let [reserve, conflict, dozing, doze_ready] = [RESERVE_READY, SCALE_CONTESTED, DOZING, DOZE_READY]
        .map(|name| ConditionState::stored(revision.common(), name));
    summary.dozing_pods = dozing.is_ok().into();
    let is_waiting = active.reason == WAITING_FOR_CAPACITY;
    let conditions = [
        (&ready, ready.is_failed()),
        (&active, active.reason == "Draining" || active.reason == BACK_OFF || is_waiting && live.is_none()),
        (&reserve, reserve.is_failed()),
        (&conflict, conflict.is_ok()),
        (&doze_ready, doze_ready.is_failed()),
    ];
    let notable = conditions.into_iter().filter(|(_, is_notable)| *is_notable);
    summary.reasons.extend(notable.map(|(condition, _)| Reason::new(&condition.reason, &condition.message)));
    if tidegate_api::is_stopped(&revision.metadata) && scaled::owning_service(&key).is_none() {
        summary.reasons.push(Reason::new("Stopped", "It was stopped by hand, and traffic does not wake it."));
    }

    let known = live.zip(view.workload(&key));
    let context = known.map(|((gateways, activity), workload)| {
        (RevisionContext::gather(view, &key, gateways, revision, workload), activity)
    });
    if let Some((context, activity)) = &context {
        add_figures(&mut summary, context, activity);
    }
    let waiting = context.as_ref().map(|(_, activity)| activity.waits_for_capacity());
    if let Some(Some(text)) = waiting {
        summary.reasons.push(Reason::new(WAITING_FOR_CAPACITY, text));
    }
    let is_waiting = waiting.map_or(is_waiting, |text| text.is_some());
    summary.state = match (summary.ready_pods, summary.desired_pods) {
        (1.., 0) => State::Draining,
        _ if is_stopped(view, revision) => State::Stopped,
        _ if ready.is_failed() => State::Failing,
        (_, 0 | 1) if summary.dozing_pods > 0 => State::Dozing,
        (1.., _) => State::Awake,
        _ if is_waiting => State::Waiting,
        (0, 1..) => State::Starting,
        _ if summary.reserved_pods > 0 => State::Reserved,
        // A Kubernetes Service's status has no replica counts, so without live data `Active` has to decide.
        _ if context.is_none() && active.is_ok() => State::Awake,
        _ if ready.is_pending() => State::Starting,
        _ => State::Asleep,
    };
    if let Some((context, activity)) = &context {
        let reasons = reasons(&summary, context, activity);
        summary.reasons.extend(reasons);
    }
    summary
}

fn add_figures(summary: &mut AppRevision, context: &RevisionContext, Activity { history, .. }: &Activity) {
    let RevisionContext { view, demand, workload, .. } = context;
    summary.ready_pods = context.usable();
    summary.desired_pods = history.wanted;
    summary.reserved_pods = workload
        .reserved
        .iter()
        .flat_map(|reserved| reserved.live())
        .filter(|instance| instance.is_usable())
        .count() as u32;
    summary.running = demand.running.values().copied().fold(0, u32::saturating_add);
    summary.held = demand.held.saturating_add(demand.passive_held);
    summary.connections = demand.connections;
    sleep::add_figures(summary, context);
    summary.cold_start = history.latest_cold_start();
    summary.cold_starts = history.endings;
    summary.saved_pod_seconds = history.saved(view.now).as_millis() as f64 / 1e3;
}

fn reasons(summary: &AppRevision, context: &RevisionContext, activity: &Activity) -> Vec<Reason> {
    let said = |kind, text: &str| vec![Reason::new(kind, text)];
    match summary.state {
        State::Failing => Vec::from_iter(context.start_state.failure.map(|failure| {
            let (starts, ago) =
                (pluralize(failure.count, "start"), span(elapsed(failure.at, context.view.now)));
            let next = "It is tried again by itself, and sooner if a request asks for it";
            Reason::new("FailedStarts", format!("{starts} in a row failed, the last {ago} ago. {next}."))
        })),
        State::Starting => vec![starting(summary, context)],
        State::Awake => awake(summary, context, activity),
        State::Draining => sleep::drain(summary, context, activity)
            .into_iter()
            .chain(open_request(context, activity))
            .collect(),
        State::Dozing => sleep::dozing(summary, context),
        State::Stopped => sleep::busy(context, activity),
        State::Reserved => {
            said("Reserved", "A reserved pod serves it, and a request starts a full-size one.")
        }
        State::Asleep => vec![sleep::asleep(context)],
        _ => Vec::new(),
    }
}

fn starting(summary: &AppRevision, context: &RevisionContext) -> Reason {
    let any = |test: fn(&Instance) -> bool| context.live().any(test);
    let dependency = context.awaited.as_ref().map(|name| format!("its dependency {name} to be ready"));
    let awaited = match context.workload.scale {
        Some(_) if let Some(dependency) = &dependency => dependency,
        None if scaled::owning_service(context.key).is_some() => "its workload to be found",
        None => "its workload, which is made once its image tags are resolved",
        Some(_) if context.bounds.ceiling == 0 => "an older Revision to give up a pod",
        Some(_) if any(|instance| instance.running || instance.phase == Phase::Unready) => {
            "its pod to pass the readiness probe"
        }
        Some(_) if any(|instance| instance.scheduled) => "its pod's image, volumes and containers",
        Some(_) if any(|_| true) => "a node for its pod",
        Some(_) => "its pod to be created",
    };
    let held = if summary.held > 0 {
        format!(", and holds {}", pluralize(summary.held, "request"))
    } else {
        String::new()
    };
    Reason::new("Starting", format!("It waits for {awaited}{held}."))
}

fn awake(summary: &AppRevision, context: &RevisionContext, activity: &Activity) -> Vec<Reason> {
    let RevisionContext { view, scaling, .. } = context;
    let mut reasons = Vec::from_iter(open_request(context, activity));
    reasons.extend(callers(context, activity));
    if let Some(reason) = minimum(context) {
        reasons.push(reason);
    }
    reasons.extend(sleep::busy(context, activity));
    reasons.extend(sleep::woken_by_hand(context));
    for dependent in wake_with::needed_by(view, context.key) {
        let own_name =
            lookup::service_of(view, &context.revision.metadata).and_then(|own| own.name.as_deref());
        let key = (lookup::app(view, &dependent).zip(own_name))
            .map_or(keys::WAKE_WITH, |(app, name)| dependencies::key_naming(app, name));
        reasons.push(Reason::new("Dependency", format!("{} is up, and names it in {key}.", dependent.name)));
    }
    if context.bounds.floor > 0 {
        let pods = pluralize(context.bounds.floor, "pod");
        reasons
            .push(Reason::new("Rollout", format!("A rollout keeps {pods} up for the traffic that it gets.")));
    }
    if scaling.class != Class::Kpa || context.workload.is_autoscaled() && context.replicas() > 1 {
        reasons.push(Reason::new("OtherAutoscaler", "Another autoscaler sets its number of pods."));
    } else if context.gateways.gapless_since(view).is_none() {
        let text = "A gateway is not reporting, and nothing scales down while its load is unknown.";
        reasons.push(Reason::new("SilentGateway", text));
    }
    if reasons.is_empty() {
        reasons.push(idle(context, activity));
    }
    if summary.held > 0 {
        let at_most = scaling.max.filter(|max| summary.desired_pods >= *max);
        let limit =
            at_most.map(|max| format!(", and max-scale allows no more than {}", pluralize(max, "pod")));
        let limit = limit.or_else(|| {
            let group = &context.membership.as_ref()?.group;
            Some(format!(", and further pods need free units of the capacity group {group}"))
        });
        let (held, limit) = (pluralize(summary.held, "request"), limit.unwrap_or_default());
        reasons.push(Reason::new("Full", format!("It holds {held} for want of a free slot{limit}.")));
    }
    reasons.extend(crash_loop(context));
    reasons.extend(sleep::drain(summary, context, activity));
    reasons
}

/// Names a pod that keeps crashing while others serve. No condition reports that case.
fn crash_loop(context: &RevisionContext) -> Option<Reason> {
    let mut unready = context.live().filter(|instance| instance.phase == Phase::Unready);
    let (name, fault) = unready.find_map(|instance| Some((&instance.name, instance.fault.as_ref()?)))?;
    Some(Reason::new(&fault.reason, format!("Its pod {name} is failing. {}", fault.message)))
}

fn open_request(context: &RevisionContext, activity: &Activity) -> Option<Reason> {
    let open =
        activity.history.traffic.oldest(context.view.now).filter(|_| !context.demand.running.is_empty())?;
    let age = Some(elapsed(open.since, context.view.now)).filter(|age| *age >= LONG_RUNNING)?;
    let what = open.caller.as_ref().map_or_else(|| "A request".into(), text::caller);
    let mut text = format!("{what} has been open for {}.", span(age));
    let is_tcp = open.caller.as_ref().is_some_and(|caller| caller.method == Caller::TCP);
    let service = lookup::service_of(context.view, &context.revision.metadata);
    if is_tcp && service.is_some_and(|service| keys::annotation(service, keys::TCP_IDLE_AFTER).is_none()) {
        text += &format!(" If it is idle, {} lets the app sleep.", keys::TCP_IDLE_AFTER);
    }
    Some(Reason::new("OpenRequest", text))
}

/// One reason for each recent caller whose requests still keep the Revision up.
fn callers(context: &RevisionContext, activity: &Activity) -> Vec<Reason> {
    let (traffic, now) = (&activity.history.traffic, context.view.now);
    let open = traffic.oldest(now).filter(|open| elapsed(open.since, now) >= LONG_RUNNING);
    let mut callers = traffic.callers(context.scaling.window.saturating_add(context.scaling.down_delay), now);
    callers.retain(|recent| {
        recent.interval().is_some() || open.is_none_or(|open| open.caller.as_ref() != Some(&recent.caller))
    });
    let reasons = callers.into_iter().take(MAX_CALLERS_NAMED).map(|recent| {
        let (who, ago) = (text::caller(&recent.caller), span(elapsed(recent.last, now)));
        // Gateways sample one request a second, so a shorter interval cannot be measured.
        match recent.interval().map(|interval| Duration::from_secs_f64(interval.as_secs_f64().round())) {
            Some(interval) if interval > Duration::from_secs(1) => {
                let is_tcp = recent.caller.method == Caller::TCP;
                let remedy =
                    if is_tcp { "a source-ranges Plugin that refuses it" } else { keys::NO_WAKE_PATHS };
                let (every, hint) =
                    (span(interval), format!("If that is a monitor, {remedy} lets the app sleep"));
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

fn minimum(context: &RevisionContext) -> Option<Reason> {
    let RevisionContext { view, scaling, revision, .. } = context;
    let pods = pluralize(Some(context.min()).filter(|min| *min > 0)?, "pod");
    let hours =
        lookup::service_of(view, &revision.metadata).and_then(|service| schedule::current(view, service));
    Some(match hours {
        Some((schedule, Period::Warm)) => {
            let end = schedule
                .next_change(view.now)
                .map(|(at, _)| format!(" until {}", schedule.describe_from(view.now, at)));
            Reason::new("WarmHours", format!("Its warm hours keep {pods} up{}.", end.unwrap_or_default()))
        }
        _ if scaling.min == 0 => Reason::new("MinScale", "The setting enable-scale-to-zero is off."),
        _ => Reason::new("MinScale", format!("Its min-scale keeps {pods} up.")),
    })
}

fn idle(context: &RevisionContext, activity: &Activity) -> Reason {
    let RevisionContext { view, scaling, demand, .. } = context;
    if demand.total() > 0 {
        return Reason::new("Requests", format!("It is answering {}.", pluralize(demand.total(), "request")));
    }
    if context.start_state.stage == Stage::Deploying || activity.never_requested {
        return Reason::new(
            "Verifying",
            "It was started to show that it can, and sleeps if no request comes.",
        );
    }
    let quiet = activity.history.traffic.last_busy.map_or_else(
        || "No request has been seen".into(),
        |busy| format!("Its last request ended {} ago", span(elapsed(busy, view.now))),
    );
    let verb = if context.sleep.dozes { "dozes" } else { "sleeps" };
    if let Some(timeout) = context.sleep.idle_timeout {
        let timeout = duration::format(timeout);
        return Reason::new("Idle", format!("{quiet}. It {verb} after its idle-timeout of {timeout}."));
    }
    let extras = [("scale-down-delay", scaling.down_delay), ("retention period", scaling.retention)];
    let extras = extras.into_iter().filter(|(_, wait)| !wait.is_zero());
    let extras: String =
        extras.map(|(name, wait)| format!(", then its {name} of {}", duration::format(wait))).collect();
    let window = duration::format(scaling.window);
    Reason::new("Idle", format!("{quiet}. It {verb} after a quiet window of {window}{extras}."))
}
