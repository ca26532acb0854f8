//! A Gateway: the ports and certificates that it adds to the table, and its status.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::Key;
use tidegate_api::gateway::{Address, Gateway, GatewayStatus, Resource};
use tidegate_proto::{self as proto, OwnPort, Route};

use super::class::our_gateway;
use super::conditions::{ACCEPTED, PROGRAMMED, RESOLVED_REFS, into_state};
use super::listeners::Transport;
use super::parent::{Parent, section};
use super::{address, listener_set, listener_status, listeners, local_service, service_annotations, tls};
use crate::engine::View;
use crate::model::Action;
use crate::object::conditions::{ConditionState, standard};
use crate::object::metadata::{created, is_alive};
use crate::routing::access;

/// Whether an update changes nothing but the status of a Gateway or a ListenerSet, which only its own reconciler reads.
/// The status counts attached routes, so without this check every new route would recompile all the others.
pub(crate) fn differs_only_in_status<Spec: Default + PartialEq, Status: Default>(
    old: &Resource<Spec, Status>,
    new: &Resource<Spec, Status>,
) -> bool {
    let unversioned =
        |meta: &ObjectMeta| ObjectMeta { resource_version: None, managed_fields: None, ..meta.clone() };
    old.spec == new.spec && unversioned(&old.metadata) == unversioned(&new.metadata)
}

pub(crate) fn compile(view: &View, key: &Key) -> Option<Route> {
    let gateway = our_gateway(view, key)?;
    let (bound, mut ports, mut route) = (address::ports(view, gateway), BTreeMap::new(), Route::default());
    let shared_ports = address::shared_ports(view, gateway);
    for (parent, listener) in listeners::all_served(view, gateway) {
        let Some(&number) = bound.get(&listener.port) else { continue };
        let (section, shared) = (section(listener).to_owned(), shared_ports.contains(&listener.port));
        let offered_on = if shared { proto::Listener::Public } else { proto::Listener::Own(number) };
        for source in listeners::certificates(view, parent, listener).into_iter().flatten() {
            access::offer_certificate(view, &mut route, &source, offered_on, vec![section.clone()]);
            // On the public listener a wildcard matches one label, but in Gateway API it matches several. Offering
            // the certificate again, without names, covers the deeper hosts.
            if shared {
                access::offer_certificate(view, &mut route, &source, offered_on, Vec::new());
            }
        }
        let tls = listeners::transport(listener) == Some(Transport::Tls);
        let blank = OwnPort { number, public: listener.port, tls, shared, ..OwnPort::default() };
        let port = ports.entry(number).or_insert(blank);
        if let Some(mode) = listeners::tcp_mode(listener) {
            port.tcp_sections.insert(section.clone(), mode);
        }
        if let Some((validation, _)) = tls::client_validation(view, gateway, listener) {
            port.client_validation = Some(validation);
        }
        port.sections.push(section);
    }
    let created = created(&gateway.metadata).as_second();
    Some(Route { ports: ports.into_values().collect(), created, ..route })
}

pub(crate) fn reconcile(view: &View, key: &Key) -> Vec<Action> {
    let Some(gateway) = our_gateway(view, key).filter(|gateway| is_alive(&gateway.metadata)) else {
        return Vec::new();
    };
    let ports =
        BTreeSet::from_iter(listeners::all_served(view, gateway).iter().map(|(_, listener)| listener.port));
    let own_ports = &ports - &address::shared_ports(view, gateway);
    let mut actions = Vec::from_iter(address::reconcile(view, gateway, &own_ports));
    actions.extend(local_service::reconcile(view, gateway));
    if let Some(status) =
        status(view, gateway, ports).filter(|status| gateway.status.as_ref() != Some(status))
    {
        actions.push(Action::UpdateStatus(Gateway { status: Some(status), ..gateway.clone() }.into()));
    }
    actions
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

/// It is `None` while a Secret or a ConfigMap that it depends on is still being fetched.
fn status(view: &View, gateway: &Gateway, ports: BTreeSet<u16>) -> Option<GatewayStatus> {
    let (old, parent) = (gateway.status.clone().unwrap_or_default(), Parent::from_gateway(gateway));
    let checks = listener_status::check_all(view, parent);
    let resolved =
        tls::client_certificate(view, gateway).map(|certificate| into_state(&certificate.map(drop)));
    if resolved.as_ref().is_some_and(ConditionState::is_pending) {
        return None;
    }
    let mut accepted = listeners::check_gateway(gateway).err().unwrap_or_else(|| {
        listener_status::summary(checks.iter().filter(|checks| checks.is_accepted()).count(), checks.len())
    });
    if let Some(remark) = rejected_annotations(view, gateway) {
        accepted.message = format!("{} {remark}", accepted.message).trim_start().into();
    }
    let programmed = if accepted.is_failed() {
        ConditionState::failed("Invalid", &accepted.message)
    } else {
        address::readiness(view, gateway, ports)
    };
    let listeners = listener_status::all(view, parent, &checks, &programmed, &old.listeners)?;

    let mut conditions = vec![(ACCEPTED, accepted), (PROGRAMMED, programmed)];
    conditions.extend(resolved.map(|resolved| (RESOLVED_REFS, resolved)));
    if tls::has_insecure_fallback(gateway) {
        let message =
            "Clients without a valid certificate are let in. Use the mode AllowValidOnly to refuse them.";
        conditions.push((
            "InsecureFrontendValidationMode",
            ConditionState::ok_because("ConfigurationChanged", message),
        ));
    }
    let typed = |value: String| {
        let type_ = if value.parse::<IpAddr>().is_ok() { "IPAddress" } else { "Hostname" };
        Address { type_: Some(type_.into()), value }
    };
    let sets = Parent::all(view, gateway).into_iter().filter(|parent| parent.set.is_some());
    let attached = sets.filter(|set| listener_set::is_accepted(view, *set)).count() as u32;
    Some(GatewayStatus {
        addresses: address::published(view, gateway).0.into_iter().map(typed).collect(),
        listeners,
        conditions: standard(conditions, &old.conditions, &gateway.metadata, view.now),
        // Older CRDs would drop a zero, and it would be written again for ever.
        attached_listener_sets: (attached > 0).then_some(attached),
    })
}
