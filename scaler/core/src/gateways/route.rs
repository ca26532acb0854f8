//! An HTTPRoute or a GRPCRoute: what it adds to the table, and its status.

use tidegate_api::gateway::{AnyRoute, CONTROLLER, ParentStatus, RouteStatus};
use tidegate_api::{Key, Object};
use tidegate_proto::{Listener, Match, Route, Rule, VirtualHost};

use super::rules::Rules;
use super::{ACCEPTED, Matching, RESOLVED_REFS, address, attachment, gateway, listeners};
use crate::Action;
use crate::backends::Unresolved;
use crate::conditions::{Verdict, standard};
use crate::objects::{created, is_alive};
use crate::view::View;
use crate::world::Stored;

/// `None` if no Gateway of ours serves it.
pub(crate) fn compile<M: Matching>(view: &View, route: &AnyRoute<M>) -> Result<Option<Route>, Unresolved>
where
    AnyRoute<M>: Stored,
{
    let (key, mut places) = (Key::of(&route.metadata), Vec::new());
    for reference in &route.spec.parent_refs {
        let Some(parent) = attachment::parent(view, &key.namespace, reference) else { continue };
        let bound = address::ports(view, parent);
        for (listener, names) in attachment::attach(view, route, reference, parent).unwrap_or_default() {
            let port = bound
                .get(&listener.port)
                .filter(|_| gateway::served(parent).any(|it| it.name == listener.name));
            places.extend(port.map(|&port| (port, listeners::section(listener), names)));
        }
    }
    if places.is_empty() {
        return Ok(None);
    }
    let compiled = Rules::compile(view, AnyRoute::<M>::KIND, key, &route.spec.rules);
    let hosts = places.into_iter().map(|(port, section, names)| {
        let within = |rule: &Rule| Rule {
            when: Match { section: Some(section.into()), ..rule.when.clone() },
            ..rule.clone()
        };
        VirtualHost {
            listener: Listener::Own(port),
            names,
            rules: compiled.rules.iter().map(within).collect(),
        }
    });
    let route =
        Route { hosts: hosts.collect(), created: created(&route.metadata).as_second(), ..Route::default() };
    if compiled.is_pending { Err(Unresolved::Pending) } else { Ok(Some(route)) }
}

/// Other controllers' entries are left as they are.
pub(crate) fn plan<M: Matching>(view: &View, key: &Key) -> Option<Action>
where
    AnyRoute<M>: Stored + Into<Object>,
{
    let route = view.get::<AnyRoute<M>>(key).filter(|it| is_alive(&it.metadata))?;
    let old = route.status.clone().unwrap_or_default().parents;
    let (ours, mut parents): (Vec<_>, Vec<_>) =
        old.iter().cloned().partition(|it| it.controller_name == CONTROLLER);
    let mut compiled = None;
    for reference in &route.spec.parent_refs {
        let Some(parent) = attachment::parent(view, &key.namespace, reference) else { continue };
        let rules = compiled
            .get_or_insert_with(|| Rules::compile(view, AnyRoute::<M>::KIND, key.clone(), &route.spec.rules));
        let dropped = rules.unsupported.join(" ");
        let accepted = match attachment::attach(view, route, reference, parent) {
            Err(refusal) => refusal,
            Ok(_) if rules.unsupported.len() >= route.spec.rules.len().max(1) => {
                Verdict::failed("UnsupportedValue", &dropped)
            }
            Ok(_) => Verdict::ok(),
        };
        let partly = (accepted.is_ok() && !dropped.is_empty())
            .then(|| ("PartiallyInvalid", Verdict::ok_because("UnsupportedValue", dropped)));
        let verdicts =
            [(ACCEPTED, accepted), (RESOLVED_REFS, rules.unresolved.clone().unwrap_or_else(Verdict::ok))];
        let before = ours.iter().find(|it| it.parent_ref == *reference).map_or(&[][..], |it| &it.conditions);
        let conditions = standard(verdicts.into_iter().chain(partly), before, &route.metadata, view.now);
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
