//! The reconciler of DomainMappings. It claims the host, resolves the target, and waits for every gateway to serve
//! it.

use std::net::{IpAddr, SocketAddr};

use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{
    Addressable, Admit, DomainMapping, DomainMappingStatus, Key, Kind, KubeService, Route, Source,
};

use super::ingress_conditions::not_routed_yet;
use super::{aliases, certificates};
use crate::engine::{Index, View};
use crate::model::{Action, mapping_id};
use crate::object::conditions::{
    CERTIFICATE_PROVISIONED, CERTIFICATE_READY, ConditionState, Conditions, HasStatus, INGRESS_READY,
};
use crate::object::metadata::{controller, is_alive};
use crate::replicas::GatewayReplicas;
use crate::routing::{access, claims};

pub(crate) const DOMAIN_CLAIMED: &str = "DomainClaimed";

/// Where a mapping's requests go.
pub(crate) enum Destination<'s> {
    /// A Route, or one of its tags.
    Route(&'s Route, Option<&'s str>),
    /// A Kubernetes Service whose workload we scale.
    Scaled(&'s KubeService),
    /// Any other Kubernetes Service.
    Address(SocketAddr),
}

pub(crate) fn reconcile(view: &View, key: &Key, gateways: &GatewayReplicas) -> Vec<Action> {
    let Some(stored) = view.get::<DomainMapping>(key).filter(|mapping| is_alive(&mapping.metadata)) else {
        return Vec::new();
    };
    let mut mapping = DomainMapping::clone(stored);
    mapping.apply_defaults(None, view.settings());

    let mut actions = Vec::new();
    let claimed = ConditionState::check(mapping.validate(None, view.settings()))
        .and_then(|()| claim(view, key, &mut actions));
    let resolved = destination(view, &mapping);
    let routed = claimed.is_ok()
        && resolved.is_ok()
        && gateways.serves(view, &mapping_id(key), &stored.metadata, stored.common());
    let source = certificate_source(&mapping);
    let fault = source.as_ref().and_then(|source| access::certificate_fault(view, source));
    let fault = fault.map(|why| ConditionState::failed("InvalidCertificate", why));
    let acme_hosts = certificates::mapping_hosts(view, stored);
    let certificate = match source {
        Some(_) => ConditionState::ok_because("CertificateExternallyProvided", ""),
        None => certificates::provisioned(view, &acme_hosts),
    };
    let common = Conditions::after(stored.common(), view.now)
        .require(DOMAIN_CLAIMED, claimed.err().unwrap_or_else(ConditionState::ok))
        .require("ReferenceResolved", resolved.err().unwrap_or_else(ConditionState::ok))
        .require(INGRESS_READY, if routed { ConditionState::ok() } else { not_routed_yet() })
        .require(CERTIFICATE_PROVISIONED, certificate)
        .warn_if(CERTIFICATE_READY, fault.or_else(|| certificates::failure(view, &acme_hosts)))
        .aggregate(&stored.metadata);
    let scheme =
        if mapping.spec.tls.is_some() { "https" } else { &view.settings().network.default_external_scheme };
    let url = Some(format!("{scheme}://{}", key.name));
    let address = Some(Addressable { url: url.clone() });
    if let Some(update) = stored.status_update(DomainMappingStatus { common, url, address }) {
        actions.push(update);
    }
    actions
}

fn claim(view: &View, key: &Key, actions: &mut Vec<Action>) -> Result<(), ConditionState> {
    let host = &key.name;
    if !view.by_index::<Route>(Index::RoutesByHost(host.clone())).is_empty() {
        return Err(claims::already_claimed(format!("{host} is the host of a Route. Map another name.")));
    }
    claims::acquire(view, &key.namespace, host, actions)
}

/// Where the certificate of a mapping that brings its own is kept.
pub(crate) fn certificate_source(mapping: &DomainMapping) -> Option<Source> {
    Some(Source::Secret(Key::new(
        Key::from_meta(&mapping.metadata).namespace,
        &mapping.spec.tls.as_ref()?.secret_name,
    )))
}

pub(crate) fn destination<'s>(
    view: &View<'s>,
    mapping: &DomainMapping,
) -> Result<Destination<'s>, ConditionState> {
    let reference = &mapping.spec.ref_;
    let key = Key::new(Key::from_meta(&mapping.metadata).namespace, &reference.name);
    let failed = |why: &str| {
        ConditionState::failed("ResolveFailed", format!("{} {:?} {why}.", reference.kind, key.name))
    };
    let route = |name: &str| view.sibling::<Route>(&key, name).ok_or_else(|| failed("was not found"));
    match Kind::find(&reference.api_version, &reference.kind) {
        Some(Kind::Service | Kind::Route) => Ok(Destination::Route(route(&key.name)?, None)),
        Some(Kind::KubeService) => {
            let service = view.get::<KubeService>(&key).ok_or_else(|| failed("was not found"))?;
            if controller(&service.metadata, Kind::Route).is_some() {
                let (route, tag) = aliases::aliased(view, service).ok_or_else(|| failed("was not found"))?;
                return Ok(Destination::Route(route, tag));
            }
            let address =
                address_of(service).ok_or_else(|| failed("needs a selector, a cluster IP and port 80"))?;
            let is_scaled = ScaleTarget::current(service).is_some();
            Ok(if is_scaled { Destination::Scaled(service) } else { Destination::Address(address) })
        }
        _ => Err(failed("cannot be mapped. Refer to a Knative Service, a Route or a Kubernetes Service")),
    }
}

/// Port 80 of the Service's cluster IP. A Service without a selector is refused, because its endpoints could point
/// anywhere, including other namespaces and the gateway itself.
fn address_of(service: &KubeService) -> Option<SocketAddr> {
    let spec = service.spec.as_ref()?;
    let ip: IpAddr = spec.cluster_ip.as_ref()?.parse().ok()?;
    let selects = spec.selector.as_ref().is_some_and(|selector| !selector.is_empty());
    (selects && spec.ports.iter().flatten().any(|port| port.port == 80)).then(|| SocketAddr::new(ip, 80))
}
