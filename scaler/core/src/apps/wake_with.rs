//! Keeps an app's dependencies running for as long as the app runs, whether `wake-with` or `wake-after` names them.
//!
//! Each dependency looks only at the apps that name it directly. An app's replica count rises before any of its
//! instances is ready, so a whole chain of `wake-with` starts at the same time.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Key, Kind, Revision, Route, SleepPolicy, dependencies, scaled};

use super::schedule::{self, service_is_stopped};
use super::{lookup, revisions};
use crate::engine::{Index, View};
use crate::object::conditions::{self, ACTIVE, ConditionState, HasStatus, WAITING_FOR_DEPENDENCY};

pub(crate) const DEPENDENCIES_READY: &str = "DependenciesReady";
pub(crate) const DEPENDENCY_STOPPED: &str = "DependencyStopped";

/// What an app asks of one of its dependencies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Nothing,
    /// The app dozes, and will take its next request without waiting. So the dependency must be able to as well.
    Running,
    Awake,
}

/// Whether some app keeps this Revision awake.
pub(crate) fn is_needed(view: &View, revision: &Key) -> bool {
    !needed_by(view, revision).is_empty()
}

/// The apps that keep this Revision awake. One that dozes does so only if the Revision cannot doze too.
pub(crate) fn needed_by(view: &View, revision: &Key) -> Vec<Key> {
    let can_doze = || {
        view.get::<Revision>(revision)
            .is_some_and(|revision| SleepPolicy::from_meta(&revision.metadata).dozes)
            && view.workload(revision).is_some_and(|workload| workload.replicas() > 0)
    };
    let needs = needs(view, revision).into_iter().filter(|(_, need)| *need == Need::Awake || !can_doze());
    needs.map(|(dependent, _)| dependent.clone()).collect()
}

/// Whether some app needs this Revision to keep an instance, be that dozing or not.
pub(crate) fn must_keep_running(view: &View, revision: &Key) -> bool {
    !needs(view, revision).is_empty()
}

/// The apps that ask anything of a Service which sends traffic to this Revision.
fn needs<'s>(view: &View<'s>, revision: &Key) -> Vec<(&'s Key, Need)> {
    let mut needs = Vec::new();
    for app in revisions::sharing_apps(view, revision) {
        let indexes =
            [Kind::Service, Kind::KubeService].map(|kind| Index::AppsByDependency(kind, app.clone()));
        for dependent in indexes.into_iter().flat_map(|index| view.keys_by_index(index)) {
            let need = need(view, dependent, &app.name);
            if need > Need::Nothing && cycle(view, dependent).is_none() {
                needs.push((dependent, need));
            }
        }
    }
    needs
}

/// The name of the nearest stopped Service that the Revision's Service depends on, directly or indirectly.
pub(crate) fn stopped_for(view: &View, revision: &Revision) -> Option<String> {
    let service = Key::from_meta(lookup::service_of(view, &revision.metadata)?);
    first_stopped(view, &service).filter(|_| cycle(view, &service).is_none())
}

/// Fails if the Service is part of a dependency cycle.
pub(crate) fn check(view: &View, service: &Key) -> Result<(), ConditionState> {
    let Some(cycle) = cycle(view, service) else { return Ok(()) };
    let key = lookup::app(view, service).map_or("", |meta| dependencies::key_of_cycle(meta, &cycle));
    let message = format!("{key} forms the cycle {cycle}, and has no effect. Remove one of those links.");
    Err(ConditionState::failed("DependencyCycle", message))
}

/// The Service's `DependenciesReady` condition, or `None` if it has no dependencies.
pub(crate) fn condition(view: &View, meta: &ObjectMeta) -> Option<ConditionState> {
    let (service, names) = (Key::from_meta(meta), dependencies::all(meta));
    if names.is_empty() {
        return None;
    }
    if let Err(refusal) = check(view, &service) {
        return Some(refusal);
    }
    if let Some(name) =
        names.iter().find(|name| lookup::app(view, &Key::new(&service.namespace, **name)).is_none())
    {
        let message = format!(
            "There is no Service {name:?} in this namespace. Create it, or correct {}.",
            dependencies::key_naming(meta, name)
        );
        return Some(ConditionState::failed("DependencyMissing", message));
    }
    // A stop is intentional, so the condition stays True. Argo CD would call a Service with any False condition
    // Degraded, and one with any Unknown condition Progressing.
    Some(first_stopped(view, &service).map_or_else(ConditionState::ok, |name| {
        let state = describe_stop(view, &Key::new(&service.namespace, &name));
        ConditionState::ok_because(
            DEPENDENCY_STOPPED,
            format!("It needs {name:?}, which is {state}, so no request wakes it."),
        )
    }))
}

/// The words for a dependency that is off: "stopped" if that was done by hand, or else "outside its opening hours".
pub(crate) fn describe_stop(view: &View, dependency: &Key) -> &'static str {
    let is_closed = |app| schedule::is_stopped_now(view, app) && !tidegate_api::is_stopped(app);
    if lookup::app(view, dependency).is_some_and(is_closed) { "outside its opening hours" } else { "stopped" }
}

/// Whether this `DependenciesReady` condition reports a stopped dependency. It is True, but still deserves an Event.
pub(crate) fn has_stopped_dependency(condition: &ConditionState) -> bool {
    condition.reason == DEPENDENCY_STOPPED
}

/// Only full-size replicas count. Reserved instances never go away, so counting them would keep the app's
/// dependencies running for ever.
fn need(view: &View, dependent: &Key, dependency: &str) -> Need {
    let starts_after =
        || lookup::app(view, dependent).is_some_and(|app| dependencies::wake_after(app).contains(dependency));
    let is_waiting = |key: &Key| {
        let status = view.get::<Revision>(key).and_then(|revision| revision.common());
        conditions::since(status, ACTIVE, WAITING_FOR_DEPENDENCY).is_some()
    };
    let revisions =
        view.keys_by_index(Index::RevisionsByConfiguration(dependent.clone())).into_iter().cloned();
    let needs = revisions.chain([scaled::virtual_revision(dependent)]).map(|key| match view.workload(&key) {
        Some(workload) if workload.doze().is_some() && starts_after() => Need::Running,
        Some(workload) if workload.doze().is_some() => Need::Nothing,
        Some(workload) if workload.replicas() > 0 || is_waiting(&key) => Need::Awake,
        _ => Need::Nothing,
    });
    needs.max().unwrap_or(Need::Nothing)
}

fn cycle(view: &View, service: &Key) -> Option<String> {
    dependencies::cycle(&service.name, |name| direct_dependencies(view, service, name))
}

fn first_stopped(view: &View, service: &Key) -> Option<String> {
    let is_goal = |name: &str| match view.sibling::<Route>(service, name) {
        Some(route) => is_stopped(view, route),
        None => lookup::app(view, &Key::new(&service.namespace, name))
            .is_some_and(|app| schedule::is_stopped_now(view, app)),
    };
    dependencies::chain(&service.name, |name| direct_dependencies(view, service, name), is_goal)?
        .pop()
        .map(str::to_owned)
}

/// Whether the Route's Service is stopped, or every Revision that gets its traffic is.
fn is_stopped(view: &View, route: &Route) -> bool {
    let sharing = revisions::sharing_revisions(view, &Key::from_meta(&route.metadata));
    service_is_stopped(view, &route.metadata)
        || !sharing.is_empty() && sharing.iter().all(|revision| revisions::is_stopped(view, revision))
}

fn direct_dependencies<'s>(view: &View<'s>, sibling: &Key, name: &str) -> BTreeSet<&'s str> {
    lookup::app(view, &Key::new(&sibling.namespace, name)).map(dependencies::all).unwrap_or_default()
}
