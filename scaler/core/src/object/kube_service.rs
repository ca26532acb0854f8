//! The ports and addresses of a Kubernetes Service.

use k8s_openapi::api::core::v1::ServicePort;
use tidegate_api::KubeService;

/// The Kubernetes Service in front of the gateways' public listeners.
pub(crate) const PUBLIC_SERVICE: &str = "tidegate";

/// The Service's TCP ports.
pub(crate) fn ports(service: &KubeService) -> impl Iterator<Item = &ServicePort> {
    let all = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    all.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
}

/// The addresses to publish for a Service: its load balancer's, or else its external IPs, or else its cluster IPs. A
/// Service that still waits for its load balancer has none, or external-dns would publish its cluster IP.
pub(crate) fn addresses_of(service: &KubeService) -> Vec<String> {
    let balancers =
        service.status.iter().filter_map(|status| status.load_balancer.as_ref()?.ingress.as_ref()).flatten();
    let balancers =
        balancers.filter_map(|balancer| balancer.ip.clone().or_else(|| balancer.hostname.clone())).collect();
    let spec = service.spec.clone().unwrap_or_default();
    let inside = spec.cluster_ips.filter(|_| spec.type_.as_deref() != Some("LoadBalancer"));
    let choices = [Some(balancers), spec.external_ips, inside];
    choices.into_iter().flatten().find(|all: &Vec<String>| !all.is_empty()).unwrap_or_default()
}
