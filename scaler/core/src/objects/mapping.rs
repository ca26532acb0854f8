//! A DomainMapping: its claim on the host, what it points at, and whether every gateway serves it.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{
    Addressable, Admit, ClusterDomainClaim, ClusterDomainClaimSpec, DomainMapping, DomainMappingStatus, Key,
    Kind, KubeService, Route, keys,
};

use super::route::{no_certificate, not_routed_yet};
use super::{Reporting, controller, inherit, is_alive};
use crate::Action;
use crate::conditions::{CERTIFICATE_PROVISIONED, Conditions, INGRESS_READY, Verdict};
use crate::feed::mapping_id;
use crate::fleet::Fleet;
use crate::view::View;
use crate::world::Link;

pub(crate) const DOMAIN_CLAIMED: &str = "DomainClaimed";

/// Where a mapping's requests go.
pub(crate) enum Destination<'w> {
    /// A Route, or one of its tags.
    Route(&'w Route, Option<&'w str>),
    /// An ordinary Kubernetes Service.
    Address(SocketAddr),
}

pub(crate) fn plan(view: &View, key: &Key, fleet: &Fleet) -> Vec<Action> {
    let Some(stored) = view.get::<DomainMapping>(key).filter(|it| is_alive(&it.metadata)) else {
        return Vec::new();
    };
    let mut mapping = DomainMapping::clone(stored);
    mapping.apply_defaults(None, view.settings());

    let mut actions = Vec::new();
    let claimed =
        Verdict::check(mapping.validate(None, view.settings())).and_then(|()| claim(view, key, &mut actions));
    let resolved = destination(view, &mapping).map(drop);
    let routed = claimed.is_ok()
        && resolved.is_ok()
        && fleet.serves(view, &mapping_id(key), &stored.metadata, stored.common());
    let certificate = match &mapping.spec.tls {
        Some(_) => {
            Verdict::ok_because("HTTPDowngrade", "spec.tls has no effect: it is served over plain HTTP.")
        }
        None => no_certificate(),
    };
    let common = Conditions::after(stored.common(), view.now)
        .require(DOMAIN_CLAIMED, claimed.err().unwrap_or_else(Verdict::ok))
        .require("ReferenceResolved", resolved.err().unwrap_or_else(Verdict::ok))
        .require(INGRESS_READY, if routed { Verdict::ok() } else { not_routed_yet() })
        .require(CERTIFICATE_PROVISIONED, certificate)
        .sum_up(&stored.metadata);
    let url = Some(format!("{}://{}", view.settings().network.default_external_scheme, key.name));
    let address = Some(Addressable { url: url.clone() });
    actions.extend(stored.report(DomainMappingStatus { common, url, address }));
    actions
}

/// Releases a claim that was made for a mapping which is gone. An administrator's claims stay.
pub(crate) fn plan_claim(view: &View, key: &Key) -> Vec<Action> {
    let abandoned = view.get::<ClusterDomainClaim>(key).filter(|claim| {
        keys::label(&claim.metadata, keys::DOMAIN_MAPPING_NAMESPACE).is_some()
            && view.get::<DomainMapping>(&Key::new(&claim.spec.namespace, &key.name)).is_none()
    });
    Vec::from_iter(abandoned.map(|claim| Action::Delete(claim.clone().into())))
}

fn claim(view: &View, key: &Key, actions: &mut Vec<Action>) -> Result<(), Verdict> {
    let host = &key.name;
    let taken = |why: String| Err(Verdict::failed("DomainAlreadyClaimed", why));
    if !view.linked::<Route>(Link::RouteAt(host.clone())).is_empty() {
        return taken(format!("{host} is the host of a Route. Map another name."));
    }
    match view.get::<ClusterDomainClaim>(&Key::new("", host)) {
        Some(claim) if claim.spec.namespace == key.namespace => Ok(()),
        Some(_) => {
            taken(format!("{host} belongs to another namespace, by the ClusterDomainClaim of that name."))
        }
        None if view.settings().network.autocreate_cluster_domain_claims => {
            let labels = inherit(&None, &[], &[(keys::DOMAIN_MAPPING_NAMESPACE, Some(&key.namespace))]);
            let metadata = ObjectMeta { name: Some(host.clone()), labels, ..ObjectMeta::default() };
            let spec = ClusterDomainClaimSpec { namespace: key.namespace.clone() };
            actions.push(Action::Create(ClusterDomainClaim { metadata, spec }.into()));
            Err(Verdict::pending("Claiming", format!("Claiming {host}.")))
        }
        None => taken(format!(
            "Ask an administrator for a ClusterDomainClaim that gives {host} to this namespace."
        )),
    }
}

pub(crate) fn destination<'w>(view: &View<'w>, mapping: &DomainMapping) -> Result<Destination<'w>, Verdict> {
    let reference = &mapping.spec.ref_;
    let key = Key::new(Key::of(&mapping.metadata).namespace, &reference.name);
    let failed =
        |why: &str| Verdict::failed("ResolveFailed", format!("{} {:?} {why}.", reference.kind, key.name));
    let route = |name: &str| view.beside::<Route>(&key, name).ok_or_else(|| failed("was not found"));
    match Kind::find(&reference.api_version, &reference.kind) {
        Some(Kind::Service | Kind::Route) => Ok(Destination::Route(route(&key.name)?, None)),
        Some(Kind::KubeService) => {
            let service = view.get::<KubeService>(&key).ok_or_else(|| failed("was not found"))?;
            let Some(owner) = controller(&service.metadata, Kind::Route) else {
                let address =
                    address_of(service).ok_or_else(|| failed("needs a selector, a cluster IP and port 80"));
                return address.map(Destination::Address);
            };
            let route = route(&owner.name)?;
            let mut tags = route.spec.traffic.iter().filter_map(|target| target.tag.as_deref());
            let tag =
                tags.find(|tag| view.settings().network.tagged_name(&owner.name, Some(tag)) == key.name);
            Ok(Destination::Route(route, tag))
        }
        _ => Err(failed("cannot be mapped. Refer to a Knative Service, a Route or a Kubernetes Service")),
    }
}

/// Without a selector a Service can lead anywhere, other namespaces and the gateway itself included.
fn address_of(service: &KubeService) -> Option<SocketAddr> {
    let spec = service.spec.as_ref()?;
    let ip: IpAddr = spec.cluster_ip.as_ref()?.parse().ok()?;
    let selects = spec.selector.as_ref().is_some_and(|selector| !selector.is_empty());
    (selects && spec.ports.iter().flatten().any(|port| port.port == 80)).then(|| SocketAddr::new(ip, 80))
}
