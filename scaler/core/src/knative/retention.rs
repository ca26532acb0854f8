//! Maintains the `routingState` label of a Configuration's Revisions, and garbage-collects those that no Route uses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{
    Class, Configuration, Key, Kind, Limits, Revision, Rollback, Route, Scaling, is_stopped, keys,
    stored_time,
};

use super::ingress_conditions::is_switching;
use crate::apps::lookup;
use crate::apps::revisions::{self, RoutingState, is_latest, revisions_of};
use crate::apps::schedule::{self, service_is_stopped};
use crate::engine::{Index, View};
use crate::model::{Action, Workload, pool_id};
use crate::object::metadata::{controller, created, inherit, is_alive, is_owned_by};
use crate::replicas::GatewayReplicas;
use crate::rollout::RolloutStates;

pub(crate) fn reconcile(view: &View, key: &Key, gateways: &GatewayReplicas) -> Vec<Action> {
    let Some(configuration) = managed_configuration(view, key) else { return Vec::new() };
    let of_service = controller(&configuration.metadata, Kind::Service).is_some();
    let referring_routes = routes_to(view, Kind::Configuration, key.clone());
    let rollouts: Vec<_> = referring_routes
        .iter()
        .filter_map(|name| Some(RolloutStates::from_status(view.sibling::<Route>(key, name)?)))
        .collect();
    let latest_ready =
        configuration.status.as_ref().and_then(|status| status.latest_ready_revision_name.as_ref());

    let mut actions = Vec::new();
    let mut unrouted = Vec::new();
    for revision in
        revisions_of(view, configuration).into_iter().filter(|revision| is_alive(&revision.metadata))
    {
        let latest = is_latest(revision, configuration);
        let is_tracked = latest || revision.metadata.name.as_ref() == latest_ready;
        let mut routes = routes_to(view, Kind::Revision, Key::from_meta(&revision.metadata));
        if is_tracked {
            routes.extend(referring_routes.iter().cloned());
        }
        let state = RoutingState::from_label(revision);
        if !routes.is_empty() {
            let update = relabel(view, revision, RoutingState::Active, &routes);
            if let Some(update) = update.or_else(|| mark_rollback(view, revision, &rollouts)) {
                actions.push(update);
            }
        } else if state == RoutingState::Reserve {
            let name = revision.metadata.name.as_deref().unwrap_or_default();
            let needed = is_tracked || rollouts.iter().any(|states| states.may_send_to(name));
            if !needed {
                unrouted.push(revision);
            }
        } else if !(state == RoutingState::Pending && is_tracked || may_have_traffic(view, revision))
            && let Some(update) = relabel(view, revision, RoutingState::Reserve, &routes)
        {
            actions.push(update);
        }
    }
    if !service_is_stopped(view, &configuration.metadata) {
        let expired =
            expired(view, unrouted).into_iter().filter(|revision| has_drained(view, gateways, revision));
        actions.extend(expired.map(|revision| Action::Delete(revision.clone().into())));
    }

    let mut routes = referring_routes;
    if of_service {
        routes.insert(key.name.clone());
    }
    let routes = joined(&routes);
    if keys::annotation(&configuration.metadata, keys::ROUTES) != routes.as_deref() {
        let mut updated = Configuration::clone(configuration);
        let annotations = &mut updated.metadata.annotations;
        *annotations = inherit(annotations, &[keys::ROUTES], &[(keys::ROUTES, routes.as_deref())]);
        actions.push(Action::Update(updated.into()));
    }
    actions
}

/// Whether the Route targets a Revision that is labelled `reserve`, and whose deletion may thus be in flight.
///
/// If the Route sent it traffic now, the deletion could still land. Relabelling the Revision as active changes its
/// version, which makes that deletion fail, so the Route waits for the new label.
pub(super) fn may_lose_a_target(view: &View, route: &Route) -> bool {
    let key = Key::from_meta(&route.metadata);
    let names = route.spec.traffic.iter().filter_map(|target| {
        target.revision_name.as_ref().or_else(|| {
            let configuration = view.sibling::<Configuration>(&key, target.configuration_name.as_ref()?)?;
            configuration.status.as_ref()?.latest_ready_revision_name.as_ref()
        })
    });
    names.filter_map(|name| view.sibling::<Revision>(&key, name)).any(|revision| {
        let owner = keys::label(&revision.metadata, keys::CONFIGURATION);
        RoutingState::from_label(revision) == RoutingState::Reserve
            && is_alive(&revision.metadata)
            && owner
                .and_then(|name| managed_configuration(view, &Key::new(&key.namespace, name)))
                .is_some_and(|owner| is_owned_by(&revision.metadata, &owner.metadata))
    })
}

/// The Configuration, unless it is being deleted or its Service has not created the Route yet.
fn managed_configuration<'s>(view: &View<'s>, key: &Key) -> Option<&'s Arc<Configuration>> {
    let configuration =
        view.get::<Configuration>(key).filter(|configuration| is_alive(&configuration.metadata))?;
    let of_service = controller(&configuration.metadata, Kind::Service).is_some();
    (!of_service || view.get::<Route>(key).is_some()).then_some(configuration)
}

fn routes_to(view: &View, kind: Kind, key: Key) -> BTreeSet<String> {
    view.by_index::<Route>(Index::RoutesByTarget(kind, key))
        .iter()
        .filter_map(|route| route.metadata.name.clone())
        .collect()
}

fn joined(routes: &BTreeSet<String>) -> Option<String> {
    (!routes.is_empty()).then(|| Vec::from_iter(routes.iter().map(String::as_str)).join(","))
}

/// Whether a Route that used to name the Revision has a change that some gateway has not applied yet.
fn may_have_traffic(view: &View, revision: &Revision) -> bool {
    let key = Key::from_meta(&revision.metadata);
    let mut names =
        keys::annotation(&revision.metadata, keys::ROUTES).into_iter().flat_map(|list| list.split(','));
    names.any(|name| view.sibling::<Route>(&key, name).is_some_and(|route| is_switching(route)))
}

fn relabel(
    view: &View,
    revision: &Revision,
    state: RoutingState,
    routes: &BTreeSet<String>,
) -> Option<Action> {
    let routes = joined(routes);
    let moved = RoutingState::from_label(revision) != state;
    if !moved && keys::annotation(&revision.metadata, keys::ROUTES) == routes.as_deref() {
        return None;
    }
    let modified = moved.then(|| stored_time(view.now).0.to_string());
    let mut updated = revision.clone();
    let meta = &mut updated.metadata;
    meta.labels = inherit(&meta.labels, &[], &[(keys::ROUTING_STATE, Some(state.label()))]);
    let annotations =
        [(keys::ROUTES, routes.as_deref()), (keys::ROUTING_STATE_MODIFIED, modified.as_deref())];
    meta.annotations = inherit(&meta.annotations, &[keys::ROUTES], &annotations);
    Some(Action::Update(updated.into()))
}

/// Marks a Revision that has been rolled back, and clears the mark once it has traffic again. The Route forgets a
/// rollback with the next deploy, but `tidegate rollback` must not return to that Revision by default.
fn mark_rollback(view: &View, revision: &Revision, rollouts: &[RolloutStates]) -> Option<Action> {
    let key = Key::from_meta(&revision.metadata);
    let is_marked = keys::annotation(&revision.metadata, keys::ROLLED_BACK).is_some();
    let is_rejected = rollouts.iter().any(|states| states.rejects(&key.name));
    if !is_marked && !is_rejected {
        return None;
    }
    let should_be_marked = revisions::sharing_routes(view, &key).is_empty();
    (is_marked != should_be_marked).then(|| {
        let mut updated = revision.clone();
        let mark = [(keys::ROLLED_BACK, should_be_marked.then_some("true"))];
        updated.metadata.annotations = inherit(&revision.metadata.annotations, &[keys::ROLLED_BACK], &mark);
        Action::Update(updated.into())
    })
}

/// A rollback lapses if either of its Revisions is deleted.
fn is_named_by_rollback(view: &View, revision: &Revision) -> bool {
    let rollback = lookup::service_of(view, &revision.metadata).and_then(Rollback::from_meta);
    (rollback.zip(revision.metadata.name.as_ref()))
        .is_some_and(|(rollback, name)| [rollback.from, rollback.to].contains(name))
}

/// The Revisions to delete, by Knative's rules: first the stale ones until `min-non-active-revisions` remain, then
/// the oldest until `max-non-active-revisions` remain.
fn expired<'s>(view: &View, mut unrouted: Vec<&'s Arc<Revision>>) -> Vec<&'s Arc<Revision>> {
    let gc = &view.settings().gc;
    let protected = |revision: &Revision| {
        keys::annotation(&revision.metadata, keys::NO_GC)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || is_stopped(&revision.metadata)
            || schedule::is_stop_revision(view, revision)
            || is_named_by_rollback(view, revision)
    };
    unrouted.retain(|revision| !protected(revision));
    unrouted.sort_by_cached_key(|revision| (last_active(revision), revisions::generation(revision)));

    let outlived =
        |since: Timestamp, limit: Option<Duration>| limit.is_none_or(|limit| view.has_elapsed(since, limit));
    let is_stale = |revision: &Revision| {
        (gc.retain_since_create.is_some() || gc.retain_since_last_active.is_some())
            && outlived(created(&revision.metadata), gc.retain_since_create)
            && outlived(last_active(revision), gc.retain_since_last_active)
    };
    let spare = unrouted.len().saturating_sub(gc.min_non_active as usize);
    let mut expired: Vec<_> = unrouted.extract_if(.., |revision| is_stale(revision)).take(spare).collect();
    let surplus = gc.max_non_active.map_or(0, |max| unrouted.len().saturating_sub(max as usize));
    expired.extend(&unrouted[..surplus]);
    expired
}

/// Whether the Revision can be deleted without cutting off a request, since its instances go with it. If another
/// autoscaler keeps those running, the Revision is deleted after the drain timeout.
fn has_drained(view: &View, gateways: &GatewayReplicas, revision: &Revision) -> bool {
    let key = Key::from_meta(&revision.metadata);
    // Our view of the pods may be stale, and a deletion cannot be made conditional on them. So the gateways must also
    // report that the Revision has no requests.
    let unused =
        || gateways.gapless_since(view).is_some() && gateways.demand(view, &pool_id(&key)).total() == 0;
    let workload = view.workload(&key);
    let scaling =
        Scaling::resolve(&revision.metadata.annotations.clone().unwrap_or_default(), 0, view.settings());
    workload.is_none_or(|workload| workload.tiers().all(Workload::is_asleep)) && unused()
        || scaling.class == Class::Other
            && view
                .has_elapsed(last_active(revision), Limits::resolve(revision, view.settings()).drain_timeout)
}

fn last_active(revision: &Revision) -> Timestamp {
    let modified = keys::annotation(&revision.metadata, keys::ROUTING_STATE_MODIFIED);
    modified.and_then(|text| text.parse().ok()).unwrap_or_else(|| created(&revision.metadata))
}
