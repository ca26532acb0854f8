//! The ports and addresses of a Kubernetes Service.

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidegate_api::KubeService;
use tidegate_proto::Protocol;

use crate::model::Workload;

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

/// The port for calls that name none: port 80, the one named `http`, or else the first.
pub(crate) fn main_port(service: &KubeService) -> Option<&ServicePort> {
    ports(service).min_by_key(|port| port.port != 80 && port.name.as_deref() != Some("http"))
}

/// The number of the pods' port that a port leads to.
pub(crate) fn target_port(port: &ServicePort, workload: &Workload) -> Option<u16> {
    match port.target_port.as_ref().unwrap_or(&IntOrString::Int(port.port)) {
        IntOrString::Int(number) => u16::try_from(*number).ok(),
        IntOrString::String(name) => workload.foreign.as_ref()?.ports.get(name).copied(),
    }
}

/// The protocol that a port's `appProtocol` asks for, if that is not HTTP/1.1.
pub(crate) fn protocol(port: &ServicePort) -> Option<Protocol> {
    matches!(port.app_protocol.as_deref(), Some("kubernetes.io/h2c" | "grpc")).then_some(Protocol::H2c)
}
