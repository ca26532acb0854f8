//! Shares out the ports of the gateways' pods among Gateways and the `tcp-ports` of Services.
//!
//! Each of those gets a Kubernetes Service in Tidegate's namespace that selects the pods, so Kubernetes maintains its
//! endpoints whichever scaler leads. These Services' target ports are the only record of who owns which port.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::{Key, KubeService, keys};

use crate::engine::{Index, View};
use crate::object::metadata::age_order;

/// Annotation: the Gateway that a Service is for.
pub(crate) const GATEWAY: &str = "tidegate.dev/gateway";
/// Annotation: the Service whose `tcp-ports` a Service carries.
pub(crate) const TCP_SERVICE: &str = "tidegate.dev/tcp-service";
/// The target ports to allocate from. They lie above the pods' fixed ports and below the kernel's ephemeral ones.
const TARGETS: Range<u16> = 10_000..30_000;
/// Kept free for the webhook, since it is the one high port that a private GKE cluster lets the API server reach.
const WEBHOOK_PORT: u16 = 10_250;

/// The indexes of such a Service. Any other has none.
pub(crate) fn indexes(service: &KubeService) -> Vec<Index> {
    let has = |key| keys::annotation(&service.metadata, key).is_some();
    if !has(GATEWAY) && !has(TCP_SERVICE) {
        return Vec::new();
    }
    let by_namespace =
        has(TCP_SERVICE).then(|| Index::TcpServices(Key::from_meta(&service.metadata).namespace));
    targets(service).map(|(_, target)| Index::ServicesByTargetPort(target)).chain(by_namespace).collect()
}

/// The name of the Service for `owner`. It includes part of the UID, because owners in different namespaces may have
/// the same name.
pub(crate) fn service_name(prefix: &str, owner: &ObjectMeta) -> String {
    let name = Key::from_meta(owner).name.replace('.', "-");
    format!("{prefix}-{name:.40}-{}", uid_digits(owner))
}

/// The object that a Service in Tidegate's namespace is for, as its annotation `key` names it.
pub(crate) fn owner(view: &View, service: &KubeService, key: &str) -> Option<Key> {
    let (namespace, name) = keys::annotation(&service.metadata, key)?.split_once('/')?;
    let is_ours = service.metadata.namespace.as_ref() == Some(&view.internal_service()?.namespace);
    is_ours.then(|| Key::new(namespace, name))
}

/// Maps each port of the Service to the port that the gateways bind for it. If two Services have the same, the older
/// one keeps it.
pub(crate) fn owned(view: &View, service: &KubeService) -> BTreeMap<u16, u16> {
    let is_oldest = |target| {
        services_targeting(view, target)
            .all(|other| age_order(&other.metadata) >= age_order(&service.metadata))
    };
    targets(service).filter(|&(_, target)| is_oldest(target)).collect()
}

/// The entries of `spec.ports` for the `wanted` ports. Those that `stored` has already stay as they are. It is `None`
/// if no target port is left.
pub(crate) fn allocate(
    view: &View,
    owner: &ObjectMeta,
    stored: Option<&KubeService>,
    wanted: &BTreeSet<u16>,
) -> Option<Vec<ServicePort>> {
    let mut bound = stored.map(|stored| owned(view, stored)).unwrap_or_default();
    let old = stored.and_then(|stored| stored.spec.as_ref()?.ports.as_deref()).unwrap_or_default();
    let mut ports = Vec::new();
    for &port in wanted {
        let target = bound.get(&port).copied().or_else(|| free_target(view, owner, &bound))?;
        bound.insert(port, target);
        let kept = old.iter().find(|existing| existing.port == i32::from(port)).cloned();
        let kept = kept.unwrap_or_else(|| ServicePort {
            name: Some(format!("port-{port}")),
            port: port.into(),
            ..Default::default()
        });
        ports.push(ServicePort { target_port: Some(IntOrString::Int(target.into())), ..kept });
    }
    Some(ports)
}

/// Each port of a Service with its target port, if that is one of those which are shared out.
fn targets(service: &KubeService) -> impl Iterator<Item = (u16, u16)> {
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    let numbers = ports.filter_map(|port| match port.target_port {
        Some(IntOrString::Int(target)) => Some((port.port.try_into().ok()?, target.try_into().ok()?)),
        _ => None,
    });
    numbers.filter(|(_, target)| TARGETS.contains(target) && *target != WEBHOOK_PORT)
}

fn uid_digits(owner: &ObjectMeta) -> String {
    owner.uid.iter().flat_map(|uid| uid.chars()).filter(char::is_ascii_hexdigit).take(12).collect()
}

/// Finds an unused target port. Services that are created together cannot see each other's choice, so each starts its
/// search at an offset derived from its owner's UID.
fn free_target(view: &View, owner: &ObjectMeta, own: &BTreeMap<u16, u16>) -> Option<u16> {
    let start = usize::from_str_radix(&uid_digits(owner), 16).unwrap_or(0) % TARGETS.len();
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
