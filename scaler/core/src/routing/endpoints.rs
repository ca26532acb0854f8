//! The addresses behind a Kubernetes Service, and which of them the gateway may connect to.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::{ObjectReference, ServicePort};
use tidegate_api::{EndpointSlice, Key, KubeService, is_local};

use crate::engine::{Index, View};
use crate::object::kube_service;

/// The ready endpoints. If there are none, it falls back to terminating ones that still serve, as kube-proxy does.
/// Each comes with its pod, if it names one.
pub(crate) fn ready<'s>(
    view: &View<'s>,
    service: &Key,
    port: &ServicePort,
) -> BTreeMap<SocketAddr, Option<&'s ObjectReference>> {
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
    let gateways = gateway_addresses(view);
    for slice in slices {
        let name = port.name.as_deref().unwrap_or_default();
        let target =
            slice.ports.iter().flatten().find(|port| port.name.as_deref().unwrap_or_default() == name);
        let Some(number) = target.and_then(|port| u16::try_from(port.port?).ok()) else { continue };
        for endpoint in &slice.endpoints {
            let ip = endpoint.addresses.first().and_then(|text| text.parse::<IpAddr>().ok());
            let Some(ip) = ip.filter(|&ip| may_be_dialled(view, &gateways, ip)) else { continue };
            let pod = endpoint.target_ref.as_ref();
            let state = endpoint.conditions.clone().unwrap_or_default();
            if state.ready != Some(false) {
                ready.insert(SocketAddr::new(ip, number), pod);
            } else if state.serving == Some(true) && state.terminating == Some(true) {
                last_resort.insert(SocketAddr::new(ip, number), pod);
            }
        }
    }
    if ready.is_empty() { last_resort } else { ready }
}

/// The Service's own address, unless it is headless or leads to the gateways.
pub(crate) fn cluster_ip(view: &View, service: &KubeService) -> Option<IpAddr> {
    let ip = service.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()?;
    may_be_dialled(view, &gateway_addresses(view), ip).then_some(ip)
}

/// Whether an address is safe to connect to. Users can write EndpointSlices and DNS records, so in a cluster one must
/// not lead to loopback, to a link-local address or to the gateways themselves.
pub(crate) fn may_be_dialled(view: &View, gateways: &[IpAddr], ip: IpAddr) -> bool {
    view.internal_service().is_none() || !is_local(ip) && !gateways.contains(&ip.to_canonical())
}

/// The addresses of the gateways' pods and Services. Without a cluster there are none.
pub(crate) fn gateway_addresses(view: &View) -> Vec<IpAddr> {
    let Some(internal_service) = view.internal_service() else { return Vec::new() };
    let slices = view.by_index::<EndpointSlice>(Index::SlicesByService(internal_service.clone()));
    let of_pods = slices.iter().flat_map(|slice| &slice.endpoints).flat_map(|endpoint| &endpoint.addresses);
    let services = [internal_service.name.as_str(), kube_service::PUBLIC_SERVICE]
        .map(|name| view.sibling::<KubeService>(internal_service, name));
    let for_tcp = view.by_index::<KubeService>(Index::TcpServices(internal_service.namespace.clone()));
    let of_services = services
        .into_iter()
        .flatten()
        .chain(for_tcp)
        .filter_map(|service| service.spec.as_ref()?.cluster_ips.as_ref())
        .flatten();
    of_pods
        .chain(of_services)
        .filter_map(|text| text.parse().ok())
        .map(|ip: IpAddr| ip.to_canonical())
        .collect()
}
