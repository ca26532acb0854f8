//! A Gateway: the ports and certificates that it adds to the table, and its status.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::Key;
use tidegate_api::gateway::{
    Address, GROUP, Gateway, GatewayStatus, GrpcMatch, HttpMatch, Listener, ListenerStatus, RouteKind,
};
use tidegate_proto::{self as proto, OwnPort, Route};

use super::class::our_gateway;
use super::conditions::{ACCEPTED, PROGRAMMED, RESOLVED_REFS, into_state};
use super::{address, attachment, listeners, service_annotations};
use crate::engine::View;
use crate::model::Action;
use crate::object::conditions::{ConditionState, standard};
use crate::object::kube_service::addresses_of;
use crate::object::metadata::{created, is_alive};
use crate::routing::access;

/// The listeners that are served.
pub(super) fn served(gateway: &Gateway) -> impl Iterator<Item = &Listener> {
    let all = gateway.spec.listeners.iter().filter(|_| listeners::check_gateway(gateway).is_ok());
    all.filter(|listener| listeners::check(gateway, listener).is_ok())
}

/// Whether an update changes nothing but the Gateway's status, which only its own reconciler reads. The status counts
/// attached routes, so without this check every new route would recompile all the others.
pub(crate) fn differs_only_in_status(old: &Gateway, new: &Gateway) -> bool {
    let unversioned =
        |meta: &ObjectMeta| ObjectMeta { resource_version: None, managed_fields: None, ..meta.clone() };
    old.spec == new.spec && unversioned(&old.metadata) == unversioned(&new.metadata)
}

pub(crate) fn compile(view: &View, key: &Key) -> Option<Route> {
    let gateway = our_gateway(view, key)?;
    let (bound, mut ports, mut route) = (address::ports(view, gateway), BTreeMap::new(), Route::default());
    let shared_ports = address::shared_ports(view, gateway);
    for listener in served(gateway) {
        let Some(&number) = bound.get(&listener.port) else { continue };
        let section = listeners::section(listener).to_owned();
        let shared = shared_ports.contains(&listener.port);
        let offered_on = if shared { proto::Listener::Public } else { proto::Listener::Own(number) };
        for source in listeners::certificates(view, gateway, listener).into_iter().flatten() {
            access::offer_certificate(view, &mut route, &source, offered_on, vec![section.clone()]);
            // On the public listener a wildcard matches one label, but in Gateway API it matches several. Offering
            // the certificate again, without names, covers the deeper hosts.
            if shared {
                access::offer_certificate(view, &mut route, &source, offered_on, Vec::new());
            }
        }
        let blank = OwnPort {
            number,
            public: listener.port,
            tls: listeners::has_tls(listener),
            sections: Vec::new(),
            shared,
        };
        ports.entry(number).or_insert(blank).sections.push(section);
    }
    let created = created(&gateway.metadata).as_second();
    Some(Route { ports: ports.into_values().collect(), created, ..route })
}

pub(crate) fn reconcile(view: &View, key: &Key) -> Vec<Action> {
    let Some(gateway) = our_gateway(view, key).filter(|gateway| is_alive(&gateway.metadata)) else {
        return Vec::new();
    };
    let mut actions = Vec::from_iter(address::reconcile(view, gateway, &own_ports(view, gateway)));

    let sources =
        served(gateway).flat_map(|listener| listeners::certificates(view, gateway, listener)).flatten();
    // The status waits for the certificates. `count` reads every one, where `any` would stop at the first that is
    // missing, so the back end fetches them all at once.
    let missing_certificates = sources.filter(|source| view.secret_data(source).is_none()).count();
    if missing_certificates == 0 {
        let status = Some(status(view, gateway));
        if status != gateway.status {
            actions.push(Action::UpdateStatus(Gateway { status, ..gateway.clone() }.into()));
        }
    }
    actions
}

/// The ports for which the Gateway needs a Service of its own.
fn own_ports(view: &View, gateway: &Gateway) -> BTreeSet<u16> {
    let shared = address::shared_ports(view, gateway);
    served(gateway).map(|listener| listener.port).filter(|port| !shared.contains(port)).collect()
}

/// The Gateway's addresses, and the key of one of its Services that is still waiting for an address.
fn addresses(view: &View, gateway: &Gateway) -> (Vec<String>, Option<Key>) {
    let mut services = Vec::new();
    if let Some(public) = address::public_service(view)
        && !address::shared_ports(view, gateway).is_empty()
    {
        let published = view.settings().network.publish_addresses.clone();
        services.push((public, if published.is_empty() { addresses_of(public) } else { published }));
    }
    if let Some(own) = address::service(view, gateway) {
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

/// A message that lists the Gateway's annotations which are not copied to its Service, if there are any.
fn rejected_annotations(view: &View, gateway: &Gateway) -> Option<String> {
    let keys = service_annotations::merge(address::public_service(view)?, gateway, view.settings()).rejected;
    (!keys.is_empty()).then(|| {
        format!(
            "These annotations are ignored, since they could expose the Gateway more than the Service tidegate: \
             {}. Remove them from spec.infrastructure.",
            keys.join(", ")
        )
    })
}

fn status(view: &View, gateway: &Gateway) -> GatewayStatus {
    let old = gateway.status.clone().unwrap_or_default();
    let (addresses, pending) = addresses(view, gateway);
    let (bound, valid) = (address::ports(view, gateway), served(gateway).count());
    let mut accepted = match listeners::check_gateway(gateway) {
        Err(refusal) => refusal,
        Ok(()) if valid == gateway.spec.listeners.len() => ConditionState::ok(),
        Ok(()) if valid > 0 => ConditionState::ok_because(
            "ListenersNotValid",
            "Some listeners are not served; see their status.",
        ),
        Ok(()) => ConditionState::failed("ListenersNotValid", "No listener can be served; see their status."),
    };
    if let Some(remark) = rejected_annotations(view, gateway) {
        accepted.message = format!("{} {remark}", accepted.message).trim_start().into();
    }
    let programmed = match served(gateway).all(|listener| bound.contains_key(&listener.port)) {
        _ if accepted.is_failed() => ConditionState::failed("Invalid", &accepted.message),
        true => pending.map_or_else(ConditionState::ok, |service| {
            let message = format!(
                "The Service {service} has no load balancer yet. See its Events or, if the cluster has no load \
                 balancers to give, docs/bare-metal.md."
            );
            ConditionState::failed("AddressNotAssigned", message)
        }),
        false if view.internal_service().is_some() => {
            ConditionState::failed("AddressNotAssigned", "Its Kubernetes Service is not ready yet.")
        }
        false => {
            ConditionState::failed("AddressNotUsable", "An older Gateway has one of its ports. Choose another.")
        }
    };
    let typed = |value: String| {
        let type_ = if value.parse::<IpAddr>().is_ok() { "IPAddress" } else { "Hostname" };
        Address { type_: Some(type_.into()), value }
    };
    GatewayStatus {
        addresses: addresses.into_iter().map(typed).collect(),
        listeners: gateway
            .spec
            .listeners
            .iter()
            .map(|listener| listener_status(view, gateway, listener, &programmed, &old))
            .collect(),
        conditions: standard(
            [(ACCEPTED, accepted), (PROGRAMMED, programmed)],
            &old.conditions,
            &gateway.metadata,
            view.now,
        ),
    }
}

fn listener_status(
    view: &View,
    gateway: &Gateway,
    listener: &Listener,
    gateway_programmed: &ConditionState,
    old: &GatewayStatus,
) -> ListenerStatus {
    let accepted = listeners::check(gateway, listener);
    let certified = listeners::check_certificates(view, gateway, listener);
    let programmed = match accepted.as_ref().and(certified.as_ref()) {
        Err(fault) => ConditionState::failed("Invalid", &fault.message),
        Ok(()) if gateway_programmed.is_ok() => ConditionState::ok(),
        Ok(()) => ConditionState::failed("Pending", &gateway_programmed.message),
    };
    let conditions = [
        (ACCEPTED, into_state(&accepted)),
        (PROGRAMMED, programmed),
        (RESOLVED_REFS, into_state(&certified.and(listeners::check_kinds(listener)))),
    ];
    let conflicted = listeners::conflict(gateway, listener).map(|conflict| ("Conflicted", conflict));
    let old = old
        .listeners
        .iter()
        .find(|status| status.name == listener.name)
        .map_or(&[][..], |status| &status.conditions);
    let kinds = listeners::kinds(listener)
        .into_iter()
        .map(|kind| RouteKind { group: Some(GROUP.into()), kind: kind.name().into() });
    ListenerStatus {
        name: listener.name.clone(),
        supported_kinds: kinds.collect(),
        attached_routes: attachment::count::<HttpMatch>(view, gateway, listener)
            + attachment::count::<GrpcMatch>(view, gateway, listener),
        conditions: standard(conditions.into_iter().chain(conflicted), old, &gateway.metadata, view.now),
    }
}
