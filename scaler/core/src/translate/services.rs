//! Translates a Kubernetes Service's endpoints into pools, and the alias of a scaled Service into a route.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::core::v1::ServicePort;
use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{EndpointSlice, Key, Kind, KubeService, is_local};
use tidegate_proto::{
    Endpoint, EndpointId, Hold, Listener, Pool, PoolLabels, PoolState, Protocol, Route, RouteId, Timeouts,
    VirtualHost,
};

use super::translator::Translator;
use crate::engine::{Index, View};
use crate::knative::aliases;
use crate::model::port_pool_id;
use crate::object::kube_service;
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
const ROUTE_KINDS: [Kind; 4] = [Kind::Ingress, Kind::HttpRoute, Kind::GrpcRoute, Kind::Plugin];

impl Translator {
    pub fn translate_service(&mut self, view: &View, key: &Key) {
        let service = view.get::<KubeService>(key);
        let names = service.map(|service| existing::cluster_hosts(view, service)).unwrap_or_default();
        let used = service.filter(|_| !names.is_empty() || is_sent_to(view, key, &ROUTE_KINDS));
        let is_refused = used.is_some() && service_refusal(view, key).is_some();
        let pool_of =
            |port| pool(view, key, if is_refused { BTreeMap::new() } else { endpoints(view, key, port) });
        let ports = used.into_iter().flat_map(|service| kube_service::ports(service));
        let pools: BTreeMap<_, _> = ports.map(|port| (port_pool_id(key, port), pool_of(port))).collect();
        for gone in self.ports.remove(key).into_iter().flatten().filter(|id| !pools.contains_key(id)) {
            self.put_pool(gone, None);
        }
        if !pools.is_empty() {
            self.ports.insert(key.clone(), pools.keys().cloned().collect());
        }
        for (id, pool) in pools {
            self.put_pool(id, Some(pool));
        }

        let rule = service.filter(|_| !names.is_empty()).and_then(|service| {
            let port = kube_service::ports(service)
                .min_by_key(|port| port.port != 80 && port.name.as_deref() != Some("http"))?;
            Some(backends::port_rule(view, service, port))
        });
        let id = RouteId::new(format!("service/{key}"));
        let Some((service, rule)) = service.zip(rule) else { return self.put_route(id, None) };
        let hosts = vec![VirtualHost { listener: Listener::Internal, names, rules: vec![rule] }];
        self.complete_route(view, id, service.clone().into(), Route { hosts, ..Route::default() });
    }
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

/// A pool that Tidegate does not scale. Each address comes with its pod's UID, so that a pod which reuses the address
/// counts as a new endpoint.
pub(super) fn pool(view: &View, service: &Key, addresses: BTreeMap<SocketAddr, &str>) -> Pool {
    let endpoint = |(address, pod_uid)| Endpoint {
        id: EndpointId::new(format!("{address}/{pod_uid}")),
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

/// The ready endpoints. If there are none, it falls back to terminating ones that still serve, as kube-proxy does.
fn endpoints<'s>(view: &View<'s>, service: &Key, port: &ServicePort) -> BTreeMap<SocketAddr, &'s str> {
    let (mut ready, mut last_resort) = (BTreeMap::new(), BTreeMap::new());
    let family = view
        .get::<KubeService>(service)
        .and_then(|service| service.spec.as_ref()?.ip_families.as_ref()?.first());
    let mut slices = view.by_index::<EndpointSlice>(Index::SlicesByService(service.clone()));
    // A dual-stack pod is in two slices. Only the primary family is used, or the pod would get twice the traffic.
    let is_preferred =
        |slice: &EndpointSlice| Some(&slice.address_type) == family && !slice.endpoints.is_empty();
    if slices.iter().any(|slice| is_preferred(slice)) {
        slices.retain(|slice| is_preferred(slice));
    }
    for slice in slices {
        let name = port.name.as_deref().unwrap_or_default();
        let target =
            slice.ports.iter().flatten().find(|port| port.name.as_deref().unwrap_or_default() == name);
        let Some(number) = target.and_then(|port| u16::try_from(port.port?).ok()) else { continue };
        for endpoint in &slice.endpoints {
            let ip = endpoint.addresses.first().and_then(|text| text.parse::<IpAddr>().ok());
            let Some(ip) = ip.filter(|&ip| may_be_dialled(view, ip)) else { continue };
            let pod_uid = endpoint.target_ref.as_ref().and_then(|pod| pod.uid.as_deref()).unwrap_or_default();
            let state = endpoint.conditions.clone().unwrap_or_default();
            if state.ready != Some(false) {
                ready.insert(SocketAddr::new(ip, number), pod_uid);
            } else if state.serving == Some(true) && state.terminating == Some(true) {
                last_resort.insert(SocketAddr::new(ip, number), pod_uid);
            }
        }
    }
    if ready.is_empty() { last_resort } else { ready }
}

/// Whether an endpoint's address is safe to connect to. Users can write EndpointSlices, so in a cluster one must not
/// lead to loopback, to a link-local address or to the gateways themselves.
fn may_be_dialled(view: &View, ip: IpAddr) -> bool {
    let Some(internal_service) = view.internal_service() else { return true };
    let is = |text: &String| text.parse().is_ok_and(|own: IpAddr| own.to_canonical() == ip.to_canonical());
    let own_slices = view.by_index::<EndpointSlice>(Index::SlicesByService(internal_service.clone()));
    let mut own_pods =
        own_slices.iter().flat_map(|slice| &slice.endpoints).flat_map(|endpoint| &endpoint.addresses);
    let services = [internal_service.name.as_str(), kube_service::PUBLIC_SERVICE]
        .map(|name| view.sibling::<KubeService>(internal_service, name));
    let mut own_services =
        services.iter().flatten().filter_map(|service| service.spec.as_ref()?.cluster_ips.as_ref()).flatten();
    !is_local(ip) && !own_pods.any(is) && !own_services.any(is)
}
