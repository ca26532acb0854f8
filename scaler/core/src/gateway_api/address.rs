//! Gives each Gateway an address of its own, through a Kubernetes Service in Tidegate's namespace that leads to
//! dedicated ports in Tidegate's pods.
//!
//! The Gateway that the setting `shared-gateway` names uses ports 80 and 443 of the Service `tidegate` instead.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_api::gateway::{Gateway, ListenerSet};
use tidegate_api::{Key, Kind, KubeService};

use super::class::our_gateway;
use super::listeners::{self, Transport};
use super::parent::Parent;
use super::{inheritance, static_addresses};
use crate::engine::{Index, View};
use crate::model::Action;
use crate::object::conditions::ConditionState;
use crate::object::kube_service::{PUBLIC_SERVICE, addresses_of};
use crate::object::metadata::{age_order, child_of};
use crate::routing::target_ports::{self, GATEWAY};

pub(super) fn service<'s>(view: &View<'s>, gateway: &Gateway) -> Option<&'s KubeService> {
    view.sibling::<KubeService>(view.internal_service()?, &service_name(gateway)).map(|service| &**service)
}

/// The Service `tidegate`, if there is a cluster.
pub(super) fn public_service<'s>(view: &View<'s>) -> Option<&'s KubeService> {
    view.sibling::<KubeService>(view.internal_service()?, PUBLIC_SERVICE).map(|service| &**service)
}

/// The ports of a Gateway that the public listener serves.
pub(super) fn shared_ports<'s>(view: &View<'s>, gateway: &'s Gateway) -> BTreeSet<u16> {
    if view.settings().network.shared_gateway != Some(Key::from_meta(&gateway.metadata)) {
        return BTreeSet::new();
    }
    let fits = |(port, transport): &(u16, Transport)| {
        listeners::first_on_port(view, gateway, *port).and_then(listeners::transport) == Some(*transport)
    };
    [(80, Transport::Http), (443, Transport::Tls)].into_iter().filter(fits).map(|(port, _)| port).collect()
}

/// Maps each listener port of a Gateway to the port that the gateways bind for it. If two Gateways want the same
/// port, the older one gets it.
pub(super) fn ports<'s>(view: &View<'s>, gateway: &'s Gateway) -> BTreeMap<u16, u16> {
    if view.internal_service().is_none() {
        let listeners = Parent::all(view, gateway).into_iter().flat_map(Parent::listeners);
        let ports = BTreeSet::from_iter(listeners.map(|listener| listener.port));
        return ports
            .into_iter()
            .filter(|port| is_oldest_on(view, gateway, *port))
            .map(|port| (port, port))
            .collect();
    }
    let mut ports =
        service(view, gateway).map(|service| target_ports::owned(view, service)).unwrap_or_default();
    ports.extend(shared_ports(view, gateway).into_iter().map(|port| (port, port)));
    ports
}

/// The Gateway's addresses, and the key of one of its Services that is still waiting for an address.
pub(super) fn published<'s>(view: &View<'s>, gateway: &'s Gateway) -> (Vec<String>, Option<Key>) {
    let mut services = Vec::new();
    if let Some(public) = public_service(view)
        && !shared_ports(view, gateway).is_empty()
    {
        let published = view.settings().network.publish_addresses.clone();
        services.push((public, if published.is_empty() { addresses_of(public) } else { published }));
    }
    if let Some(own) = service(view, gateway) {
        services.push((own, addresses_of(own)));
    }
    let (mut all, mut pending) = (Vec::new(), None);
    for (service, mut addresses) in services {
        if addresses.is_empty() {
            pending = Some(Key::from_meta(&service.metadata));
        }
        addresses.retain(|address| !all.contains(address));
        all.append(&mut addresses);
    }
    (all, pending)
}

/// The Gateway's `Programmed` condition, as far as it depends on whether clients can reach these ports.
pub(super) fn readiness<'s>(
    view: &View<'s>,
    gateway: &'s Gateway,
    wanted: impl IntoIterator<Item = u16>,
) -> ConditionState {
    let (bound, (addresses, pending)) = (ports(view, gateway), published(view, gateway));
    let (usable, fault) = static_addresses::check(view, gateway, public_service(view));
    let not_assigned = |message: &str| ConditionState::failed("AddressNotAssigned", message);
    let is_bound = wanted.into_iter().all(|port| bound.contains_key(&port));
    if let Some(why) = fault {
        ConditionState::failed("AddressNotUsable", why)
    } else if !is_bound && view.internal_service().is_none() {
        ConditionState::failed("AddressNotUsable", "An older Gateway has one of its ports. Choose another.")
    } else if !is_bound {
        not_assigned("Its Kubernetes Service is not ready yet.")
    } else if let Some(service) = pending {
        not_assigned(&format!(
            "The Service {service} has no load balancer yet. See its Events or, if the cluster has no load balancers \
             to give, docs/guides/platforms.md."
        ))
    } else if let Some(missing) = usable.iter().find(|address| !addresses.contains(&address.to_string())) {
        not_assigned(&format!(
            "It has not been given {missing}. See the Events of its Service, if it has one of its own."
        ))
    } else {
        ConditionState::ok()
    }
}

/// The write that gives the Gateway's Service the `wanted` ports. Everything else is copied from the Service
/// `tidegate`.
pub(super) fn reconcile(view: &View, gateway: &Gateway, wanted: &BTreeSet<u16>) -> Option<Action> {
    let (public, stored) = (public_service(view)?, service(view, gateway));
    if wanted.is_empty() || stored.is_some_and(|stored| inheritance::has_wrong_class(stored, public)) {
        return stored.map(|stored| Action::Delete(stored.clone().into()));
    }
    let (addresses, fault) = static_addresses::check(view, gateway, Some(public));
    // A new Service would get some other address, which nobody has asked for. One that exists goes on serving.
    if stored.is_none() && fault.is_some() {
        return None;
    }
    let mut service = stored.cloned().unwrap_or_else(|| KubeService {
        metadata: child_of(Kind::KubeService, &public.metadata, &service_name(gateway)),
        ..KubeService::default()
    });
    inheritance::apply(&mut service, public, gateway, &addresses, view.settings());
    let annotations = service.metadata.annotations.get_or_insert_default();
    annotations.insert(GATEWAY.into(), Key::from_meta(&gateway.metadata).to_string());
    service.spec.get_or_insert_default().ports =
        Some(target_ports::allocate(view, &gateway.metadata, stored, wanted)?);
    Action::to_store(stored, service)
}

/// Deletes the Service of a Gateway that is gone, or no longer ours.
pub(crate) fn release_unused(view: &View, key: &Key) -> Option<Action> {
    let service = view.get::<KubeService>(key)?;
    let gateway = our_gateway(view, &target_ports::owner(view, service, GATEWAY)?);
    gateway
        .is_none_or(|gateway| service_name(gateway) != key.name)
        .then(|| Action::Delete(service.clone().into()))
}

fn service_name(gateway: &Gateway) -> String {
    target_ports::service_name("gateway", &gateway.metadata)
}

/// Without a cluster, all Gateways share one address.
fn is_oldest_on(view: &View, gateway: &Gateway, port: u16) -> bool {
    let sets = view.by_index::<ListenerSet>(Index::ListenerSetsByPort(port)).into_iter();
    let with_sets =
        sets.filter_map(|set| Parent::from_set(view, set)).filter(|parent| parent.is_allowed(view));
    let others = view.by_index::<Gateway>(Index::GatewaysByPort(port)).into_iter().map(|other| &**other);
    others
        .chain(with_sets.map(|parent| parent.gateway))
        .all(|other| age_order(&other.metadata) >= age_order(&gateway.metadata))
}
