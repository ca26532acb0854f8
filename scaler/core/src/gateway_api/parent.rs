//! What a route can attach to: a Gateway, or one of the ListenerSets that add listeners to it.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::gateway::{AllowedNamespaces, GROUP, Gateway, Listener, ListenerSet, ObjectRef};
use tidegate_api::{Key, Kind, Namespace, selects};

use super::class::our_gateway;
use crate::engine::{Index, View};
use crate::object::metadata::{StringMap, age_order};

#[derive(Clone, Copy)]
pub(crate) struct Parent<'s> {
    pub gateway: &'s Gateway,
    /// With `None`, the parent is the Gateway itself.
    pub set: Option<&'s ListenerSet>,
}

impl<'s> Parent<'s> {
    pub fn from_gateway(gateway: &'s Gateway) -> Self {
        Self { gateway, set: None }
    }

    /// `None` unless the set names a Gateway of ours. That Gateway may still refuse it.
    pub fn from_set(view: &View<'s>, set: &'s ListenerSet) -> Option<Self> {
        Some(Self { gateway: our_gateway(view, &gateway_key(set)?)?, set: Some(set) })
    }

    /// What the parent reference of a route in `namespace` names, if that is ours.
    pub fn find(view: &View<'s>, namespace: &str, reference: &ObjectRef) -> Option<Self> {
        match reference.group_and_kind(GROUP, "Gateway") {
            (GROUP, "Gateway") => our_gateway(view, &reference.key(namespace)).map(Self::from_gateway),
            (GROUP, "ListenerSet") => {
                Self::from_set(view, view.get::<ListenerSet>(&reference.key(namespace))?)
            }
            _ => None,
        }
    }

    /// The Gateway, and then the ListenerSets that it allows, in order of precedence.
    pub fn all(view: &View<'s>, gateway: &'s Gateway) -> Vec<Self> {
        Self::by_index(view, gateway, Index::ListenerSetsByGateway(Key::from_meta(&gateway.metadata)))
    }

    /// The same with only the ListenerSets under one index.
    pub fn by_index(view: &View<'s>, gateway: &'s Gateway, index: Index) -> Vec<Self> {
        let mut sets: Vec<&Arc<ListenerSet>> = view.by_index(index);
        sets.retain(|set| gateway_key(set) == Some(Key::from_meta(&gateway.metadata)));
        sets.sort_by_cached_key(|set| age_order(&set.metadata));
        let parents = sets.into_iter().map(|set| Self { gateway, set: Some(set) });
        [Self::from_gateway(gateway)]
            .into_iter()
            .chain(parents.filter(|parent| parent.is_allowed(view)))
            .collect()
    }

    pub fn kind(self) -> Kind {
        if self.set.is_some() { Kind::ListenerSet } else { Kind::Gateway }
    }

    pub fn meta(self) -> &'s ObjectMeta {
        self.set.map_or(&self.gateway.metadata, |set| &set.metadata)
    }

    pub fn key(self) -> Key {
        Key::from_meta(self.meta())
    }

    pub fn listeners(self) -> &'s [Listener] {
        self.set.map_or(&self.gateway.spec.listeners, |set| &set.spec.listeners)
    }

    /// False for a ListenerSet that its Gateway's `allowedListeners` does not take.
    pub fn is_allowed(self, view: &View) -> bool {
        self.set.is_none()
            || self.gateway.spec.parsed_allowed_listeners().is_ok_and(|allowed| {
                admits(view, &allowed.namespaces, "None", &self.gateway.metadata, &self.key().namespace)
            })
    }
}

pub(crate) fn indexes(set: &ListenerSet) -> Vec<Index> {
    let Some(gateway) = gateway_key(set) else { return Vec::new() };
    let of_listeners = set.spec.listeners.iter().flat_map(|listener| {
        [
            Index::ListenerSetsByPort(listener.port),
            Index::ListenerSetsByHost(gateway.clone(), section(listener).into()),
        ]
    });
    of_listeners.chain([Index::ListenerSetsByGateway(gateway.clone())]).collect()
}

/// The listener's host name, or `*`. It tells apart the listeners that share a port.
pub(super) fn section(listener: &Listener) -> &str {
    listener.hostname.as_deref().filter(|_| listener.protocol != "TCP").unwrap_or("*")
}

/// Whether `owner`'s choice of namespaces includes this one. `default` applies if it makes no choice.
pub(super) fn admits(
    view: &View,
    allowed: &AllowedNamespaces,
    default: &str,
    owner: &ObjectMeta,
    namespace: &str,
) -> bool {
    match (allowed.from.as_deref().unwrap_or(default), &allowed.selector) {
        ("All", _) => true,
        ("Same", _) => owner.namespace.as_deref() == Some(namespace),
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

fn gateway_key(set: &ListenerSet) -> Option<Key> {
    let reference = &set.spec.parent_ref;
    let is_gateway = reference.group_and_kind(GROUP, "Gateway") == (GROUP, "Gateway");
    is_gateway.then(|| reference.key(&Key::from_meta(&set.metadata).namespace))
}
