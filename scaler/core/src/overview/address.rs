//! Finds a URL for a scaled Kubernetes Service, which unlike a Knative Service has none in its status.

use k8s_openapi::api::networking::v1::HTTPIngressPath;
use tidegate_api::gateway::{GrpcRoute, HttpRoute};
use tidegate_api::{Ingress, Key, Kind, KubeService, tcp};

use crate::engine::{Index, View};
use crate::existing;
use crate::object::kube_service;

/// The URL of the first Ingress or Gateway API route that leads to the Service.
pub(super) fn public(view: &View, service: &Key) -> Option<String> {
    let from = |kind| Index::RoutesByBackend(kind, service.clone());
    let is_exact = |host: &&String| !host.starts_with('*');
    let of_ingress = view.by_index::<Ingress>(from(Kind::Ingress)).into_iter().find_map(|ingress| {
        let spec = ingress.spec.as_ref()?;
        spec.rules.iter().flatten().find_map(|rule| {
            let host = rule.host.as_ref().filter(is_exact)?;
            let leads_here = |path: &&HTTPIngressPath| {
                path.backend.service.as_ref().is_some_and(|backend| backend.name == service.name)
            };
            let path = rule.http.as_ref()?.paths.iter().find(leads_here)?;
            // An `ImplementationSpecific` path may be a regular expression, so it is left out of the URL.
            let path = path
                .path
                .as_deref()
                .filter(|text| *text != "/" && path.path_type != "ImplementationSpecific");
            let is_secure =
                spec.tls.iter().flatten().any(|tls| tls.hosts.iter().flatten().any(|name| name == host));
            Some(format!("{}://{host}{}", if is_secure { "https" } else { "http" }, path.unwrap_or_default()))
        })
    });
    of_ingress.or_else(|| {
        let http = view
            .by_index::<HttpRoute>(from(Kind::HttpRoute))
            .into_iter()
            .flat_map(|route| &route.spec.hostnames);
        let grpc = view
            .by_index::<GrpcRoute>(from(Kind::GrpcRoute))
            .into_iter()
            .flat_map(|route| &route.spec.hostnames);
        http.chain(grpc).find(is_exact).map(|host| format!("http://{host}"))
    })
}

/// The name by which pods reach it through the gateway.
pub(super) fn inside(view: &View, service: &KubeService) -> Option<String> {
    let host = existing::cluster_hosts(view, service).pop()?;
    Some(match kube_service::main_port(service).filter(|port| tcp::ports(service).contains(port)) {
        Some(port) => format!("tcp://{host}:{}", port.port),
        None => format!("http://{host}"),
    })
}
