//! The `wake-with` annotation, which keeps an app's dependencies running for as long as the app runs.
//!
//! Each dependency looks only at the apps that name it directly. An app's replica count rises before any of its
//! instances is ready, so a whole chain of dependencies starts at the same time.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Key, Kind, Revision, Route, dependencies, keys, scaled};

use super::schedule::{self, service_is_stopped};
use super::{lookup, revisions};
use crate::engine::{Index, View};
use crate::object::conditions::ConditionState;

pub(crate) const DEPENDENCIES_READY: &str = "DependenciesReady";
const DEPENDENCY_STOPPED: &str = "DependencyStopped";

/// Whether a running app depends on a Service that sends traffic to this Revision.
pub(crate) fn is_needed(view: &View, revision: &Key) -> bool {
    needed_by(view, revision).next().is_some()
}

/// The running apps that depend on a Service which sends traffic to this Revision.
pub(crate) fn needed_by<'v>(view: &'v View<'v>, revision: &Key) -> impl Iterator<Item = Key> + use<'v> {
    let routes =
        revisions::sharing_routes(view, revision).into_iter().map(|route| Key::from_meta(&route.metadata));
    let apps = routes.chain(scaled::owning_service(revision));
    apps.flat_map(|app| {
        [Kind::Service, Kind::KubeService].map(|kind| Index::AppsByDependency(kind, app.clone()))
    })
    .flat_map(|index| view.keys_by_index(index))
    .filter(|dependent| is_up(view, dependent) && cycle(view, dependent).is_none())
    .cloned()
}

/// The name of the nearest stopped Service that the Revision's Service depends on, directly or indirectly.
pub(crate) fn stopped_for(view: &View, revision: &Revision) -> Option<String> {
    let service = Key::from_meta(lookup::service_of(view, &revision.metadata)?);
    first_stopped(view, &service).filter(|_| cycle(view, &service).is_none())
}

/// Fails if the Service is part of a dependency cycle.
pub(crate) fn check(view: &View, service: &Key) -> Result<(), ConditionState> {
    let Some(cycle) = cycle(view, service) else { return Ok(()) };
    let message =
        format!("{} forms the cycle {cycle}, and has no effect. Remove one of those links.", keys::WAKE_WITH);
    Err(ConditionState::failed("DependencyCycle", message))
}

/// The Service's `DependenciesReady` condition, or `None` if it has no dependencies.
pub(crate) fn condition(view: &View, meta: &ObjectMeta) -> Option<ConditionState> {
    let (service, names) = (Key::from_meta(meta), dependencies::wake_with(meta));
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
            keys::WAKE_WITH
        );
        return Some(ConditionState::failed("DependencyMissing", message));
    }
    // A stop is intentional, so the condition stays True. Argo CD would call a Service with any False condition
    // Degraded, and one with any Unknown condition Progressing.
    Some(first_stopped(view, &service).map_or_else(ConditionState::ok, |name| {
        ConditionState::ok_because(
            DEPENDENCY_STOPPED,
            format!("It needs {name:?}, which is stopped, so no request wakes it."),
        )
    }))
}

/// Whether this `DependenciesReady` condition reports a stopped dependency. It is True, but still deserves an Event.
pub(crate) fn has_stopped_dependency(condition: &ConditionState) -> bool {
    condition.reason == DEPENDENCY_STOPPED
}

/// Whether the app has full-size replicas. Reserved instances never go away, so counting them would keep the app's
/// dependencies running for ever.
fn is_up(view: &View, service: &Key) -> bool {
    let revisions = view.keys_by_index(Index::RevisionsByConfiguration(service.clone())).into_iter().cloned();
    revisions
        .chain([scaled::virtual_revision(service)])
        .any(|key| view.workload(&key).is_some_and(|workload| workload.replicas() > 0))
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
    let key = Key::from_meta(&route.metadata);
    let shares =
        route.status.iter().flat_map(|status| &status.traffic).filter(|target| target.percent > Some(0));
    let mut revisions =
        shares.filter_map(|target| view.sibling::<Revision>(&key, target.revision_name.as_ref()?)).peekable();
    service_is_stopped(view, &route.metadata)
        || revisions.peek().is_some() && revisions.all(|revision| revisions::is_stopped(view, revision))
}

fn direct_dependencies<'s>(view: &View<'s>, sibling: &Key, name: &str) -> BTreeSet<&'s str> {
    lookup::app(view, &Key::new(&sibling.namespace, name)).map(dependencies::wake_with).unwrap_or_default()
}
