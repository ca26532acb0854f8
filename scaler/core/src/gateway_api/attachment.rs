//! Which listeners a route attaches to, and with which host names.

use tidegate_api::gateway::{AnyRoute, GROUP, Gateway, Listener, ObjectRef};
use tidegate_api::{Key, Namespace, selects};

use super::class::our_gateway;
use super::listeners;
use super::matching::Matching;
use crate::engine::{Index, Stored, View};
use crate::object::conditions::ConditionState;
use crate::object::metadata::StringMap;

/// The Gateway that a parent reference names, if it is ours.
pub(super) fn parent<'s>(view: &View<'s>, namespace: &str, reference: &ObjectRef) -> Option<&'s Gateway> {
    let is_gateway = reference.group_and_kind(GROUP, "Gateway") == (GROUP, "Gateway");
    if is_gateway { our_gateway(view, &reference.key(namespace)) } else { None }
}

/// The listeners that accept the route through this parent reference, each with the host names that both cover. The
/// error is the route's `Accepted` condition.
pub(super) fn attach<'g, M: Matching>(
    view: &View,
    route: &AnyRoute<M>,
    reference: &ObjectRef,
    gateway: &'g Gateway,
) -> Result<Vec<(&'g Listener, Vec<String>)>, ConditionState>
where
    AnyRoute<M>: Stored,
{
    let namespace = Key::from_meta(&route.metadata).namespace;
    let mut chosen: Vec<_> = gateway
        .spec
        .listeners
        .iter()
        .map(|listener| (listener, common_names(listener, &route.spec.hostnames)))
        .collect();

    chosen.retain(|(listener, _)| {
        reference.section_name.as_ref().is_none_or(|name| *name == listener.name)
            && reference.port.is_none_or(|port| port == listener.port)
    });
    if chosen.is_empty() {
        let message = "The Gateway has no listener with this sectionName and port.";
        return Err(ConditionState::failed("NoMatchingParent", message));
    }
    chosen.retain(|(listener, _)| {
        listeners::kinds(listener).contains(&AnyRoute::<M>::KIND)
            && admits(view, gateway, listener, &namespace)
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
pub(super) fn count<M: Matching>(view: &View, gateway: &Gateway, listener: &Listener) -> u32
where
    AnyRoute<M>: Stored,
{
    let key = Key::from_meta(&gateway.metadata);
    let is_attached = |route: &AnyRoute<M>| {
        let namespace = Key::from_meta(&route.metadata).namespace;
        let ours = route.spec.parent_refs.iter().filter(|reference| {
            reference.key(&namespace) == key && parent(view, &namespace, reference).is_some()
        });
        ours.flat_map(|reference| attach(view, route, reference, gateway))
            .flatten()
            .any(|(attached, _)| attached.name == listener.name)
    };
    let children = view.by_index::<AnyRoute<M>>(Index::RoutesByGateway(AnyRoute::<M>::KIND, key.clone()));
    children.into_iter().filter(|route| is_attached(route)).count() as u32
}

/// Whether the listener's `allowedRoutes` accepts routes from this namespace.
fn admits(view: &View, gateway: &Gateway, listener: &Listener, namespace: &str) -> bool {
    let allowed = &listener.allowed_routes.namespaces;
    match (allowed.from.as_deref().unwrap_or("Same"), &allowed.selector) {
        ("All", _) => true,
        ("Same", _) => gateway.metadata.namespace.as_deref() == Some(namespace),
        ("Selector", Some(selector)) => {
            let own = view
                .get::<Namespace>(&Key::new("", namespace))
                .and_then(|object| object.metadata.labels.clone());
            let mut labels: StringMap = own.unwrap_or_default();
            labels.insert("kubernetes.io/metadata.name".into(), namespace.into());
            selects(selector, &labels)
        }
        _ => false,
    }
}

/// Intersects a route's host names with the listener's. Where a wildcard covers a name, the narrower one is kept.
fn common_names(listener: &Listener, asked: &[String]) -> Vec<String> {
    let own = listeners::section(listener);
    let covers = |wide: &str, narrow: &str| {
        wide == narrow || wide.strip_prefix('*').is_some_and(|end| narrow.ends_with(end))
    };
    let common = asked.iter().filter_map(|name| {
        if covers(own, name) { Some(name.as_str()) } else { covers(name, own).then_some(own) }
    });
    common.chain(asked.is_empty().then_some(own)).map(String::from).collect()
}
