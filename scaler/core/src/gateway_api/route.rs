//! An HTTPRoute or a GRPCRoute: what it adds to the table, and its status.

use std::collections::BTreeSet;

use tidegate_api::gateway::{AnyRoute, CONTROLLER, ParentStatus, RouteStatus};
use tidegate_api::{Key, Object};
use tidegate_proto::{Listener, Route, VirtualHost};

use super::conditions::{ACCEPTED, RESOLVED_REFS};
use super::matching::Matching;
use super::rules::{CompiledRules, RuleContext};
use super::{address, attachment, gateway, listeners};
use crate::engine::{Stored, View};
use crate::model::Action;
use crate::object::conditions::{ConditionState, standard};
use crate::object::metadata::{created, is_alive};
use crate::routing::access::AccessRules;
use crate::routing::blocked::ROUTE_BLOCKED;
use crate::routing::size_limit::{self, SizeLimit};

pub(crate) struct Compiled {
    pub route: Route,
    /// A back end refers to an object that has not been observed yet, so the previous route should keep serving.
    pub is_pending: bool,
    /// The reason and the message of each warning Event.
    pub warnings: Vec<(&'static str, String)>,
}

/// Compiles the route for every listener that it attaches to. Returns `None` if no Gateway of ours serves it.
pub(crate) fn compile<M: Matching>(view: &View, route: &AnyRoute<M>) -> Option<Compiled>
where
    AnyRoute<M>: Stored,
{
    let (key, mut attachments) = (Key::from_meta(&route.metadata), Vec::new());
    for reference in &route.spec.parent_refs {
        let Some(parent) = attachment::parent(view, &key.namespace, reference) else { continue };
        let bound = address::ports(view, parent);
        for (listener, names) in attachment::attach(view, route, reference, parent).unwrap_or_default() {
            let port = bound
                .get(&listener.port)
                .filter(|_| gateway::served(parent).any(|served| served.name == listener.name));
            if let Some(&port) = port {
                attachments.push((parent, port, listeners::section(listener), names));
            }
        }
    }
    if attachments.is_empty() {
        return None;
    }
    let own_rules = AccessRules::from_annotations(view, &route.metadata);
    let ((hosts, is_pending, mirrors), refusal) = size_limit::within(view, |size_limit| {
        let (mut hosts, mut is_pending, mut mirrors) = (Vec::new(), false, BTreeSet::new());
        for (parent, port, section, names) in &attachments {
            let access_rules = &[&own_rules, &AccessRules::from_annotations(view, &parent.metadata)];
            let context = RuleContext { section: Some(section), access_rules, size_limit };
            let compiled =
                CompiledRules::compile(view, AnyRoute::<M>::KIND, &key, &route.spec.rules, context);
            is_pending |= compiled.is_pending;
            mirrors.extend(compiled.guarded_mirrors);
            size_limit.charge(names);
            hosts.push(VirtualHost {
                listener: Listener::Own(*port),
                names: names.clone(),
                rules: compiled.rules,
            });
        }
        (hosts, is_pending, mirrors)
    });
    let route = Route { hosts, created: created(&route.metadata).as_second(), ..Route::default() };
    let mut warnings = Vec::from_iter(refusal.map(|why| (ROUTE_BLOCKED, why)));
    for backend in mirrors {
        let message = format!(
            "{backend} gets no copies, since they would not pass its access rules. Mirror elsewhere."
        );
        warnings.push(("MirrorSkipped", message));
    }
    Some(Compiled { route, is_pending, warnings })
}

/// Writes the route's status for each parent that is ours, and leaves other controllers' entries as they are.
pub(crate) fn reconcile<M: Matching>(view: &View, key: &Key) -> Option<Action>
where
    AnyRoute<M>: Stored + Into<Object>,
{
    let route = view.get::<AnyRoute<M>>(key).filter(|route| is_alive(&route.metadata))?;
    let old = route.status.clone().unwrap_or_default().parents;
    let (ours, mut parents): (Vec<_>, Vec<_>) =
        old.iter().cloned().partition(|parent| parent.controller_name == CONTROLLER);
    let mut compiled = None;
    for reference in &route.spec.parent_refs {
        let Some(parent) = attachment::parent(view, &key.namespace, reference) else { continue };
        let rules = compiled.get_or_insert_with(|| {
            let anywhere =
                RuleContext { section: None, access_rules: &[], size_limit: &SizeLimit::default() };
            CompiledRules::compile(view, AnyRoute::<M>::KIND, key, &route.spec.rules, anywhere)
        });
        let dropped: Vec<_> =
            rules.unsupported.iter().map(|(at, why)| format!("Dropped Rule {at}: {why}.")).collect();
        let dropped = dropped.join(" ");
        let accepted = match attachment::attach(view, route, reference, parent) {
            Err(refusal) => refusal,
            Ok(_) if rules.unsupported.len() >= route.spec.rules.len().max(1) => {
                ConditionState::failed("UnsupportedValue", &dropped)
            }
            Ok(_) => ConditionState::ok(),
        };
        let partly = (accepted.is_ok() && !dropped.is_empty())
            .then(|| ("PartiallyInvalid", ConditionState::ok_because("UnsupportedValue", dropped)));
        let conditions = [(ACCEPTED, accepted), (RESOLVED_REFS, rules.resolved_refs())];
        let before = ours
            .iter()
            .find(|parent| parent.parent_ref == *reference)
            .map_or(&[][..], |parent| &parent.conditions);
        let conditions = standard(conditions.into_iter().chain(partly), before, &route.metadata, view.now);
        parents.push(ParentStatus {
            parent_ref: reference.clone(),
            controller_name: CONTROLLER.into(),
            conditions,
        });
    }
    let is_settled = parents.len() == old.len() && parents.iter().all(|parent| old.contains(parent));
    let updated = || AnyRoute { status: Some(RouteStatus { parents }), ..AnyRoute::clone(route) };
    (!is_settled).then(|| Action::UpdateStatus(updated().into()))
}
