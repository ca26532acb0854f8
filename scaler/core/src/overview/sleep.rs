//! Explains how a Revision goes to sleep: what puts that off, why a pod drains, and what dozing has freed.

use tidegate_api::{Key, Route, duration, keys};

use super::types::{AppRevision, Reason};
use crate::apps::manual_wake;
use crate::apps::wake_with::{self, DEPENDENCY_STOPPED};
use crate::model::{BusyAnswer, Instance, Paging};
use crate::revision::{Activity, RevisionContext, paged_out};
use crate::rollout::RolloutStates;
use crate::text::{mebibytes, span};
use crate::time::elapsed;

/// The reason of a Revision that the next request would wake.
pub(super) const ASLEEP: &str = "Asleep";

pub(super) fn add_figures(summary: &mut AppRevision, context: &RevisionContext) {
    summary.dozing_pods = 0;
    for instance in context.live() {
        let Some(doze) = instance.doze else { continue };
        summary.dozing_pods += 1;
        summary.freed_memory_bytes +=
            paged_out(context.view, instance, doze.since).map_or(0, |(_, freed)| freed);
        summary.freed_memory_request_bytes += instance.size.freed_bytes;
        summary.freed_cpu_request_millicores += instance.size.freed_millicores;
    }
}

/// Why a Revision has no pod, and whether a request would change that.
pub(super) fn asleep(context: &RevisionContext) -> Reason {
    let RevisionContext { view, key, revision, .. } = context;
    if !context.gets_traffic() {
        let own_route =
            keys::label(&revision.metadata, keys::SERVICE).and_then(|name| view.sibling::<Route>(key, name));
        let was_rolled_back = keys::annotation(&revision.metadata, keys::ROLLED_BACK).is_some()
            || own_route.is_some_and(|route| RolloutStates::from_status(route).rejects(&key.name));
        if was_rolled_back {
            return Reason::new("RolledBack", "It was rolled back, so no request reaches it.");
        }
        return Reason::new("NoShare", "No route gives it traffic.");
    }
    if let Some(name) = wake_with::stopped_for(view, revision) {
        let state = wake_with::describe_stop(view, &Key::new(&key.namespace, &name));
        return Reason::new(
            DEPENDENCY_STOPPED,
            format!("It needs {name}, which is {state}, so requests do not wake it."),
        );
    }
    Reason::new(ASLEEP, "It sleeps until the next request.")
}

pub(super) fn dozing(summary: &AppRevision, context: &RevisionContext) -> Vec<Reason> {
    let RevisionContext { view, key, sleep, .. } = context;
    let Some((instance, doze)) = context.live().find_map(|instance| Some((instance, instance.doze?))) else {
        return Vec::new();
    };
    let dozed = elapsed(doze.since, view.now);
    let end = match sleep.doze_for {
        Some(_) if wake_with::must_keep_running(view, key) => " A dozing app needs it, so it stays.".into(),
        Some(limit) => format!(" It goes to zero in {}.", span(limit.saturating_sub(dozed))),
        None => String::new(),
    };
    let text =
        format!("{} has dozed for {}, and takes the next request at once.{end}", instance.name, span(dozed));
    let mut reasons = vec![Reason::new("Dozing", text)];
    if let Some((resident, freed)) = paged_out(view, instance, doze.since) {
        let (freed, resident) = (mebibytes(freed), mebibytes(resident));
        reasons.push(Reason::new(
            "MemoryFreed",
            format!("{freed} of its memory is freed, and {resident} is in use."),
        ));
    } else if view.paging(&instance.id) == Some(&Paging::NoAgent) {
        let text =
            "It keeps its memory, because no agent answers on its node. The chart's agent.enabled runs one.";
        reasons.push(Reason::new("NoAgent", text));
    }
    let (cpu, memory) = (summary.freed_cpu_request_millicores, summary.freed_memory_request_bytes);
    if cpu > 0 || memory > 0 {
        let text = format!("It requests {cpu}m less CPU and {} less memory.", mebibytes(memory));
        reasons.push(Reason::new("RequestsFreed", text));
    }
    reasons
}

/// One reason for each instance that the busy check keeps.
pub(super) fn busy(context: &RevisionContext, activity: &Activity) -> Vec<Reason> {
    let Some(check) = &context.sleep.busy else { return Vec::new() };
    let reason = |instance: &Instance| {
        let record = activity.busy.keeping(instance)?;
        // The query is left out, since it may hold a token.
        let (name, path) = (&instance.name, check.path.path());
        let (kind, what) = match record.answer.as_ref()? {
            BusyAnswer::Unknown(why) => (
                "BusyUnknown",
                format!("{name} does not say at {path} whether it is busy, so it may be: {why}"),
            ),
            _ => ("Busy", format!("{name} says at {path} that it is busy")),
        };
        let (kept, limit) =
            (span(elapsed(record.kept_since?, context.view.now)), duration::format(check.limit));
        Some(Reason::new(
            kind,
            format!("{what}. That has kept it for {kept}, and {} allows {limit}.", keys::BUSY_LIMIT),
        ))
    };
    context.workload.all_instances().filter_map(reason).collect()
}

pub(super) fn woken_by_hand(context: &RevisionContext) -> Option<Reason> {
    let left = span(elapsed(context.view.now, manual_wake::until(context.view, context.key)?));
    Some(Reason::new("WokenByHand", format!("`tidegate wake` keeps it awake for another {left}.")))
}

/// Why pods drain, if any do or are about to.
pub(super) fn drain(summary: &AppRevision, context: &RevisionContext, activity: &Activity) -> Option<Reason> {
    let draining = context.live().find(|instance| instance.draining.is_some());
    let instance = draining.or_else(|| context.live().next().filter(|_| summary.desired_pods == 0))?;
    let displaced_by = activity.allowance.as_ref().and_then(|allowance| allowance.displaced_by.as_ref());
    let displacement = displaced_by.map(|app| format!("{app} needs its units of their capacity group"));
    let cause = if context.stopped {
        "the app is stopped"
    } else if let Some(displacement) = &displacement {
        displacement
    } else if context.retired {
        "no route gives this Revision traffic any more"
    } else if context.bounds.ceiling < context.replicas() {
        "a rollout needs its place, or was undone"
    } else if context.start_state.failure.is_some() {
        "its start has failed"
    } else if instance.doze.is_some() {
        "it has dozed for as long as it may"
    } else if summary.desired_pods == 0 {
        "the app is idle"
    } else if instance.cannot_grow() {
        "it cannot grow back, and a full-size pod has replaced it"
    } else {
        "the load needs fewer pods"
    };
    Some(Reason::new("DrainCause", format!("{} drains because {cause}.", instance.name)))
}
