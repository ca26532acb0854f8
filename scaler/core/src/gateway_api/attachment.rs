//! Which listeners a route attaches to, and with which host names.

use tidegate_api::Key;
use tidegate_api::gateway::{AnyRoute, Listener, ObjectRef};

use super::listeners;
use super::matching::Matching;
use super::parent::{Parent, admits, section};
use crate::engine::{Index, Stored, View};
use crate::object::conditions::ConditionState;

/// The listeners that accept the route through this parent reference, each with the host names that both cover. The
/// error is the route's `Accepted` condition.
pub(super) fn attach<'g, M: Matching>(
    view: &View,
    route: &AnyRoute<M>,
    reference: &ObjectRef,
    parent: Parent<'g>,
) -> Result<Vec<(&'g Listener, Vec<String>)>, ConditionState>
where
    AnyRoute<M>: Stored,
{
    let namespace = Key::from_meta(&route.metadata).namespace;
    if !parent.is_allowed(view) {
        let message = "The ListenerSet's Gateway does not take it. See its status.";
        return Err(ConditionState::failed("NoMatchingParent", message));
    }
    let listeners = parent.listeners().iter();
    let mut chosen: Vec<_> =
        listeners.map(|listener| (listener, common_names(listener, &route.spec.hostnames))).collect();
    chosen.retain(|(listener, _)| {
        reference.section_name.as_ref().is_none_or(|name| *name == listener.name)
            && reference.port.is_none_or(|port| port == listener.port)
    });
    if chosen.is_empty() {
        let message = format!("The {} has no listener with this sectionName and port.", parent.kind());
        return Err(ConditionState::failed("NoMatchingParent", message));
    }
    chosen.retain(|(listener, _)| {
        listeners::kinds(listener).contains(&AnyRoute::<M>::KIND)
            && admits(view, &listener.allowed_routes.namespaces, "Same", parent.meta(), &namespace)
    });
    if chosen.is_empty() {
        let message = "No listener's allowedRoutes takes this kind of route from this namespace.";
        return Err(ConditionState::failed("NotAllowedByListeners", message));
    }
    chosen.retain(|(_, names)| !names.is_empty());
    if chosen.is_empty() {
        let message = "No listener's hostname covers one of the route's.";
        return Err(ConditionState::failed("NoMatchingListenerHostname", message));
    }
    Ok(chosen)
}

/// How many routes of one kind are attached to a listener.
pub(super) fn count<M: Matching>(view: &View, parent: Parent, listener: &Listener) -> u32
where
    AnyRoute<M>: Stored,
{
    let key = parent.key();
    let is_attached = |route: &AnyRoute<M>| {
        let namespace = Key::from_meta(&route.metadata).namespace;
        let ours = route.spec.parent_refs.iter().filter(|reference| {
            reference.key(&namespace) == key
                && Parent::find(view, &namespace, reference)
                    .is_some_and(|named| named.kind() == parent.kind())
        });
        ours.flat_map(|reference| attach(view, route, reference, parent))
            .flatten()
            .any(|(attached, _)| attached.name == listener.name)
    };
    let children = view.by_index::<AnyRoute<M>>(Index::RoutesByGateway(AnyRoute::<M>::KIND, key.clone()));
    children.into_iter().filter(|route| is_attached(route)).count() as u32
}

/// Intersects a route's host names with the listener's. Where a wildcard covers a name, the narrower one is kept.
fn common_names(listener: &Listener, asked: &[String]) -> Vec<String> {
    let own = section(listener);
    let covers = |wide: &str, narrow: &str| {
        wide == narrow || wide.strip_prefix('*').is_some_and(|end| narrow.ends_with(end))
    };
    let common = asked.iter().filter_map(|name| {
        if covers(own, name) { Some(name.as_str()) } else { covers(name, own).then_some(own) }
    });
    common.chain(asked.is_empty().then_some(own)).map(String::from).collect()
}
