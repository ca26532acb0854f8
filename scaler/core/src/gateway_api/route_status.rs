//! The status of a route, which changes only once every gateway serves what it says.
//!
//! Every scaler works out the change that is due. It reports that change's version once its gateway has applied the
//! route, and the leader writes the status when all have reported the version that it has worked out itself.

use std::time::Duration;

use tidegate_api::gateway::{AnyRoute, CONTROLLER, ObjectRef, ParentStatus, RouteStatus};
use tidegate_api::{Key, Object};

use super::conditions::{ACCEPTED, RESOLVED_REFS};
use super::matching::Matching;
use super::parent::Parent;
use super::rules::{CompiledRules, RuleContext};
use super::{attachment, route};
use crate::engine::{Stored, View};
use crate::model::Action;
use crate::object::conditions::{ConditionState, standard};
use crate::object::metadata::{created, is_alive};
use crate::replicas::GatewayReplicas;
use crate::routing::size_limit::SizeLimit;

/// The gateways mostly answer within milliseconds, so a new route is not told sooner that it waits for them.
const PENDING_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct StatusChange {
    /// The new `status.parents`, with other controllers' entries as they are.
    parents: Vec<ParentStatus>,
    /// It differs for another generation of the route, and for another outcome.
    pub version: String,
}

pub(crate) fn reconcile<M: Matching>(view: &View, key: &Key, gateways: &GatewayReplicas) -> Vec<Action>
where
    AnyRoute<M>: Stored + Into<Object>,
{
    let Some(route) = view.get::<AnyRoute<M>>(key) else { return Vec::new() };
    let Some(StatusChange { mut parents, version }) = due_change(view, route) else { return Vec::new() };
    if !gateways.has_applied(view, &route::id::<M>(key), Some(&version)) {
        parents = while_waiting(view, route, parents);
    }
    let is_changed = parents != stored(route);
    let updated = || AnyRoute { status: Some(RouteStatus { parents }), ..AnyRoute::clone(route) };
    Vec::from_iter(is_changed.then(|| Action::UpdateStatus(updated().into())))
}

/// `None` if the stored status is up to date.
pub(crate) fn due_change<M: Matching>(view: &View, route: &AnyRoute<M>) -> Option<StatusChange>
where
    AnyRoute<M>: Stored,
{
    let (key, meta, old) = (Key::from_meta(&route.metadata), &route.metadata, stored(route));
    let mut parents =
        Vec::from_iter(old.iter().filter(|parent| parent.controller_name != CONTROLLER).cloned());
    let mut version = format!("{}/{}", meta.uid.as_deref().unwrap_or_default(), meta.generation.unwrap_or(0));
    let mut outcome = None;
    for reference in &route.spec.parent_refs {
        let Some(parent) = Parent::find(view, &key.namespace, reference) else { continue };
        // Only a TCP rule can be closed by its parent's access rules, so HTTP rules are compiled once for all parents.
        if outcome.is_none() || !M::IS_HTTP {
            outcome = Some(rules_outcome(view, route, parent));
        }
        let mut conditions = outcome.clone().unwrap_or_default();
        if let Err(refusal) = attachment::attach(view, route, reference, parent) {
            conditions.retain(|(type_, _)| *type_ == RESOLVED_REFS);
            conditions.insert(0, (ACCEPTED, refusal));
        }
        version.extend(conditions.iter().flat_map(|(_, condition)| ["/", &condition.reason]));
        let before = entry(old, reference).map_or(&[][..], |parent| &parent.conditions);
        let conditions = standard(conditions, before, meta, view.now);
        parents.push(ParentStatus {
            parent_ref: reference.clone(),
            controller_name: CONTROLLER.into(),
            conditions,
        });
    }
    let is_settled = parents.len() == old.len() && parents.iter().all(|parent| old.contains(parent));
    (is_alive(meta) && !is_settled).then_some(StatusChange { parents, version })
}

/// The conditions of a route that has attached to `parent`.
fn rules_outcome<M: Matching>(
    view: &View,
    route: &AnyRoute<M>,
    parent: Parent,
) -> Vec<(&'static str, ConditionState)>
where
    AnyRoute<M>: Stored,
{
    let access_rules = if M::IS_HTTP { Vec::new() } else { route::access_rules(view, route, parent) };
    let size_limit = SizeLimit::default();
    let context = RuleContext { access_rules: &access_rules, ..RuleContext::anywhere(&size_limit) };
    let rules = CompiledRules::compile(
        view,
        AnyRoute::<M>::KIND,
        &Key::from_meta(&route.metadata),
        &route.spec.rules,
        context,
    );
    let dropped =
        Vec::from_iter(rules.unsupported.iter().map(|(at, why)| format!("Dropped Rule {at}: {why}.")))
            .join(" ");

    let mut conditions = vec![(ACCEPTED, ConditionState::ok()), (RESOLVED_REFS, rules.resolved_refs())];
    if rules.unsupported.len() >= route.spec.rules.len().max(1) {
        conditions[0].1 = ConditionState::failed("UnsupportedValue", dropped);
    } else if !dropped.is_empty() {
        conditions.push(("PartiallyInvalid", ConditionState::ok_because("UnsupportedValue", dropped)));
    }
    conditions
}

/// The stored entries stay, and their `observedGeneration` shows that they are old. Were they set to Unknown instead,
/// external-dns would withdraw the route's names at each edit.
fn while_waiting<M: Matching>(view: &View, route: &AnyRoute<M>, due: Vec<ParentStatus>) -> Vec<ParentStatus> {
    let mut parents = stored(route).to_vec();
    for parent in due.into_iter().filter(|parent| parent.controller_name == CONTROLLER) {
        if entry(&parents, &parent.parent_ref).is_none()
            && view.has_elapsed(created(&route.metadata), PENDING_AFTER)
        {
            let pending = ConditionState::pending("Pending", "Waiting for every gateway to serve it.");
            let conditions = standard([(ACCEPTED, pending)], &[], &route.metadata, view.now);
            parents.push(ParentStatus { conditions, ..parent });
        }
    }
    parents
}

fn stored<M: Matching>(route: &AnyRoute<M>) -> &[ParentStatus] {
    route.status.as_ref().map_or(&[], |status| &status.parents)
}

fn entry<'p>(parents: &'p [ParentStatus], reference: &ObjectRef) -> Option<&'p ParentStatus> {
    parents.iter().find(|parent| parent.controller_name == CONTROLLER && parent.parent_ref == *reference)
}
