//! Gives each Gateway an address of its own, through a Kubernetes Service that targets dedicated ports in Tidegate's
//! pods.
//!
//! The Service is in Tidegate's namespace and selects those pods, so Kubernetes maintains its endpoints whichever
//! scaler leads. Its target ports are the only record of which Gateway owns which port.
//!
//! The Gateway that the setting `shared-gateway` names uses ports 80 and 443 of the Service `tidegate` instead.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::gateway::Gateway;
use tidegate_api::{Key, Kind, KubeService, keys};

use super::class::our_gateway;
use super::inheritance;
use crate::engine::{Index, View};
use crate::model::Action;
use crate::object::kube_service::PUBLIC_SERVICE;
use crate::object::metadata::{age_order, child_of};

/// Annotation: the Gateway that a Service is for.
const GATEWAY: &str = "tidegate.dev/gateway";
/// The target ports to allocate from. They lie above the pods' fixed ports and below the kernel's ephemeral ones.
const TARGETS: Range<u16> = 10_000..30_000;
/// Kept free for the webhook, since it is the one high port that a private GKE cluster lets the API server reach.
const WEBHOOK_PORT: u16 = 10_250;

/// Each port of a Gateway's Service with its target port. Any other Service yields none.
pub(crate) fn targets(service: &KubeService) -> impl Iterator<Item = (u16, u16)> {
    let spec = service.spec.iter().filter(|_| keys::annotation(&service.metadata, GATEWAY).is_some());
    spec.flat_map(|spec| spec.ports.iter().flatten()).filter_map(|port| match port.target_port {
        Some(IntOrString::Int(target)) => Some((port.port.try_into().ok()?, target.try_into().ok()?)),
        _ => None,
    })
}

pub(super) fn service<'s>(view: &View<'s>, gateway: &Gateway) -> Option<&'s KubeService> {
    view.sibling::<KubeService>(view.internal_service()?, &service_name(gateway)).map(|service| &**service)
}

/// The Service `tidegate`, if there is a cluster.
pub(super) fn public_service<'s>(view: &View<'s>) -> Option<&'s KubeService> {
    view.sibling::<KubeService>(view.internal_service()?, PUBLIC_SERVICE).map(|service| &**service)
}

/// The ports of a Gateway that the public listener serves.
pub(super) fn shared_ports(view: &View, gateway: &Gateway) -> BTreeSet<u16> {
    if view.settings().network.shared_gateway != Some(Key::from_meta(&gateway.metadata)) {
        return BTreeSet::new();
    }
    let listeners = gateway.spec.listeners.iter();
    let fitting = listeners
        .filter(|listener| matches!((listener.port, &*listener.protocol), (80, "HTTP") | (443, "HTTPS")));
    fitting.map(|listener| listener.port).collect()
}

/// Maps each listener port of a Gateway to the port that the gateways bind for it. If two Gateways want the same
/// port, the older one gets it.
pub(super) fn ports(view: &View, gateway: &Gateway) -> BTreeMap<u16, u16> {
    if view.internal_service().is_none() {
        let is_oldest = |port: &u16| {
            let others = view.by_index::<Gateway>(Index::GatewaysByPort(*port));
            others.iter().all(|other| age_order(&other.metadata) >= age_order(&gateway.metadata))
        };
        return gateway
            .spec
            .listeners
            .iter()
            .map(|listener| listener.port)
            .filter(is_oldest)
            .map(|port| (port, port))
            .collect();
    }
    let shared = shared_ports(view, gateway).into_iter().map(|port| (port, port));
    let Some(service) = service(view, gateway) else { return shared.collect() };
    let is_oldest = |(_, target): &(u16, u16)| {
        TARGETS.contains(target)
            && *target != WEBHOOK_PORT
            && services_targeting(view, *target)
                .all(|other| age_order(&other.metadata) >= age_order(&service.metadata))
    };
    targets(service).filter(is_oldest).chain(shared).collect()
}

/// The write that gives the Gateway's Service the `wanted` ports. Everything else is copied from the Service
/// `tidegate`.
pub(super) fn reconcile(view: &View, gateway: &Gateway, wanted: &BTreeSet<u16>) -> Option<Action> {
    let (public, stored) = (public_service(view)?, service(view, gateway));
    if wanted.is_empty() || stored.is_some_and(|stored| inheritance::has_wrong_class(stored, public)) {
        return stored.map(|stored| Action::Delete(stored.clone().into()));
    }
    let mut service = stored.cloned().unwrap_or_else(|| new_service(public, gateway));
    inheritance::apply(&mut service, public, gateway, view.settings());
    let annotations = service.metadata.annotations.get_or_insert_default();
    annotations.insert(GATEWAY.into(), Key::from_meta(&gateway.metadata).to_string());

    let (mut bound, spec) = (ports(view, gateway), service.spec.get_or_insert_default());
    let old = spec.ports.take().unwrap_or_default();
    for &port in wanted {
        let target = bound.get(&port).copied().or_else(|| free_target(view, gateway, &bound))?;
        bound.insert(port, target);
        let kept = old.iter().find(|existing| existing.port == i32::from(port)).cloned();
        let kept = kept.unwrap_or_else(|| ServicePort {
            name: Some(format!("port-{port}")),
            port: port.into(),
            ..Default::default()
        });
        spec.ports
            .get_or_insert_default()
            .push(ServicePort { target_port: Some(IntOrString::Int(target.into())), ..kept });
    }
    match stored {
        None => Some(Action::Create(service.into())),
        Some(stored) => (*stored != service).then(|| Action::Update(service.into())),
    }
}

/// Deletes the Service of a Gateway that is gone, or no longer ours.
pub(crate) fn release_unused(view: &View, key: &Key) -> Option<Action> {
    let service = view
        .get::<KubeService>(key)
        .filter(|_| view.internal_service().is_some_and(|internal| internal.namespace == key.namespace))?;
    let (namespace, name) = keys::annotation(&service.metadata, GATEWAY)?.split_once('/')?;
    let is_used = our_gateway(view, &Key::new(namespace, name))
        .is_some_and(|gateway| service_name(gateway) == key.name);
    (!is_used).then(|| Action::Delete(service.clone().into()))
}

fn new_service(public: &KubeService, gateway: &Gateway) -> KubeService {
    let metadata = child_of(Kind::KubeService, &public.metadata, &service_name(gateway));
    KubeService { metadata, ..KubeService::default() }
}

/// The name includes part of the UID, because Gateways in different namespaces may have the same name.
fn service_name(gateway: &Gateway) -> String {
    let name = Key::from_meta(&gateway.metadata).name.replace('.', "-");
    format!("gateway-{name:.40}-{}", uid_digits(gateway))
}

fn uid_digits(gateway: &Gateway) -> String {
    gateway.metadata.uid.iter().flat_map(|uid| uid.chars()).filter(char::is_ascii_hexdigit).take(12).collect()
}

/// Finds an unused target port. Gateways that are created together cannot see each other's choice, so each starts its
/// search at an offset derived from its UID.
fn free_target(view: &View, gateway: &Gateway, own: &BTreeMap<u16, u16>) -> Option<u16> {
    let start = usize::from_str_radix(&uid_digits(gateway), 16).unwrap_or(0) % TARGETS.len();
    let mut candidates =
        TARGETS.skip(start).chain(TARGETS.take(start)).filter(|&target| target != WEBHOOK_PORT);
    candidates.find(|target| {
        own.values().all(|taken| taken != target) && services_targeting(view, *target).next().is_none()
    })
}

fn services_targeting<'s>(view: &View<'s>, target: u16) -> impl Iterator<Item = &'s KubeService> + use<'s> {
    let own_namespace = view.internal_service().map(|service| &service.namespace);
    let all = view.by_index::<KubeService>(Index::ServicesByTargetPort(target)).into_iter();
    all.map(|service| &**service).filter(move |service| service.metadata.namespace.as_ref() == own_namespace)
}
