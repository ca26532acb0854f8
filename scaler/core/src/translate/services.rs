//! Translates a Kubernetes Service's endpoints into pools, and the alias of a scaled Service into a route.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{EndpointSlice, Key, Kind, KubeService};
use tidegate_proto::{
    Endpoint, EndpointId, Hold, Listener, Pool, PoolId, PoolLabels, PoolState, Protocol, Timeouts,
    VirtualHost,
};

use super::translator::Translator;
use crate::engine::{Index, View};
use crate::knative::aliases;
use crate::model::Event;
use crate::model::{cluster_ip_pool_id, external_pool_id, port_pool_id, source_id};
use crate::object::kube_service;
use crate::routing::tcp::TcpRemarks;
use crate::routing::{endpoints, external_name};
use crate::{backends, existing};

/// The timeouts of a Kubernetes Service's pool. Its routes set the real ones, so this only ends a forgotten request.
pub(super) const TIMEOUTS: Timeouts =
    Timeouts { total: Duration::MAX, response_start: None, idle: Some(Duration::from_hours(24)) };
/// Nothing scales such a pool, so a request is held only briefly, in case an endpoint that refuses connections
/// recovers.
const HOLD_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit on a Service's size. Each port's pool lists every endpoint, so this counts endpoints times ports.
const MAX_ENDPOINTS: usize = 100_000;
/// The kinds that send requests to a Service's endpoints.
const ROUTE_KINDS: [Kind; 6] =
    [Kind::Ingress, Kind::HttpRoute, Kind::GrpcRoute, Kind::TcpRoute, Kind::TlsRoute, Kind::Plugin];

impl Translator {
    pub fn translate_service(&mut self, view: &View, key: &Key) {
        let service = view.get::<KubeService>(key);
        let names = service.map(|service| existing::cluster_hosts(view, service)).unwrap_or_default();
        let used = service.filter(|_| !names.is_empty() || is_sent_to(view, key, &ROUTE_KINDS));
        let pools = used.map(|service| pools(view, key, service)).unwrap_or_default();
        for gone in self.ports.remove(key).into_iter().flatten().filter(|id| !pools.contains_key(id)) {
            self.put_pool(gone, None);
        }
        if !pools.is_empty() {
            self.ports.insert(key.clone(), pools.keys().cloned().collect());
        }
        for (id, pool) in pools {
            self.put_pool(id, Some(pool));
        }

        let rule = service
            .filter(|_| !names.is_empty())
            .and_then(|service| Some(backends::port_rule(view, service, kube_service::main_port(service)?)));
        let id = source_id(Kind::KubeService, key);
        let Some((service, rule)) = service.zip(rule) else { return self.put_route(id, None) };
        let mut hosts = vec![VirtualHost { listener: Listener::Internal, names, rules: vec![rule] }];
        // A plugin that calls the Service by its own name would otherwise find no pod while it sleeps.
        for port in kube_service::ports(service).filter(|_| ScaleTarget::annotated(service).is_some()) {
            let short = format!("{}.{}.svc", key.name, key.namespace);
            let names = [format!("{short}.{}", view.settings().network.cluster_domain), short];
            hosts.push(VirtualHost {
                listener: Listener::Subrequests,
                names: names.map(|name| format!("{name}:{}", port.port)).into(),
                rules: vec![backends::port_rule(view, service, port)],
            });
        }
        let mut remarks = TcpRemarks::default();
        let mut route = existing::tcp_ports::compile(view, service, &mut remarks);
        route.hosts.append(&mut hosts);
        self.warnings.extend(
            remarks.into_warnings().map(|(reason, why)| Event::warning(service.clone(), reason, why)),
        );
        self.complete_route(view, id, service.clone().into(), route);
    }
}

fn pools(view: &View, key: &Key, service: &KubeService) -> BTreeMap<PoolId, Pool> {
    if let Some(name) = external_name::name_of(service) {
        if aliases::aliased(view, service).is_some() {
            return BTreeMap::new();
        }
        let resolved = external_name::addresses(view, &name);
        // Each rule says which port it uses.
        let addresses = resolved.iter().flatten().flatten().map(|ip| (SocketAddr::new(*ip, 0), None));
        let mut pool = pool(view, key, addresses.collect());
        if resolved == Ok(None) {
            pool.state = PoolState::Serving;
        }
        return [(external_pool_id(key), pool)].into();
    }
    let is_refused = service_refusal(view, key).is_some();
    let uses_cluster_ip = !view.keys_by_index(Index::IngressesByClusterIpBackend(key.clone())).is_empty();
    let cluster_ip = uses_cluster_ip.then(|| endpoints::cluster_ip(view, service)).flatten();
    let mut pools = BTreeMap::new();
    for port in kube_service::ports(service) {
        let addresses = if is_refused { BTreeMap::new() } else { endpoints::ready(view, key, port) };
        pools.insert(port_pool_id(key, port), pool(view, key, addresses));
        if let Some((ip, number)) = cluster_ip.zip(u16::try_from(port.port).ok()) {
            pools.insert(
                cluster_ip_pool_id(key, port),
                pool(view, key, [(SocketAddr::new(ip, number), None)].into()),
            );
        }
    }
    pools
}

/// Whether Tidegate routes to this Service, and so enforces its access rules. A Route's alias does not count.
pub(crate) fn is_served(view: &View, service: &KubeService) -> bool {
    let key = Key::from_meta(&service.metadata);
    let is_reached = ScaleTarget::annotated(service).is_some()
        || is_sent_to(view, &key, &ROUTE_KINDS)
        || is_sent_to(view, &key, &[Kind::DomainMapping]);
    is_reached && aliases::aliased(view, service).is_none()
}

/// Why a Service's endpoints are not used, if there are too many.
pub(crate) fn service_refusal(view: &View, key: &Key) -> Option<String> {
    let ports = kube_service::ports(view.get::<KubeService>(key)?).count();
    let slices = view.by_index::<EndpointSlice>(Index::SlicesByService(key.clone()));
    let endpoints = slices.iter().map(|slice| slice.endpoints.len()).sum::<usize>();
    (ports * endpoints > MAX_ENDPOINTS).then(|| {
        format!("Its endpoints are not used: with all its ports, they are more than {MAX_ENDPOINTS}. Split the Service.")
    })
}

fn is_sent_to(view: &View, service: &Key, kinds: &[Kind]) -> bool {
    kinds.iter().any(|kind| !view.keys_by_index(Index::RoutesByBackend(*kind, service.clone())).is_empty())
}

/// A pool that Tidegate does not scale. Each address comes with its pod, whose UID makes one that reuses the address
/// count as a new endpoint.
pub(super) fn pool(
    view: &View,
    service: &Key,
    addresses: BTreeMap<SocketAddr, Option<&ObjectReference>>,
) -> Pool {
    let endpoint = |(address, pod): (_, Option<&ObjectReference>)| Endpoint {
        id: EndpointId::new(format!(
            "{address}/{}",
            pod.and_then(|pod| pod.uid.as_deref()).unwrap_or_default()
        )),
        name: pod.and_then(|pod| pod.name.as_deref()).map(Into::into),
        address,
        slots: None,
        draining: false,
        expired: false,
    };
    Pool {
        labels: PoolLabels {
            namespace: service.namespace.clone(),
            service: service.name.clone(),
            revision: String::new(),
        },
        protocol: Protocol::Http1,
        timeouts: TIMEOUTS,
        hold: Hold { max_held: view.settings().holding.max_held, timeout: HOLD_TIMEOUT },
        state: if addresses.is_empty() { PoolState::Empty } else { PoolState::Serving },
        endpoints: addresses.into_iter().map(endpoint).collect(),
        starting: 0,
        contended: false,
        broken: None,
    }
}
