//! Where a Kubernetes Service that we scale is called. Unlike a Knative Service, it has no URL of its own.

use k8s_openapi::api::networking::v1::HTTPIngressPath;
use tidegate_api::gateway::{GrpcRoute, HttpRoute};
use tidegate_api::{Ingress, Key, Kind, KubeService};

use crate::engine::{Link, View};
use crate::existing;

/// The first host of an Ingress or a route that sends to it.
pub(super) fn public(view: &View, service: &Key) -> Option<String> {
    let from = |kind| Link::SendsTo(kind, service.clone());
    let is_exact = |host: &&String| !host.starts_with('*');
    let of_ingress = view.linked::<Ingress>(from(Kind::Ingress)).into_iter().find_map(|ingress| {
        let spec = ingress.spec.as_ref()?;
        spec.rules.iter().flatten().find_map(|rule| {
            let host = rule.host.as_ref().filter(is_exact)?;
            let leads_here =
                |it: &&HTTPIngressPath| it.backend.service.as_ref().is_some_and(|it| it.name == service.name);
            let path = rule.http.as_ref()?.paths.iter().find(leads_here)?;
            // Any other type of path may be a pattern.
            let path =
                path.path.as_deref().filter(|it| *it != "/" && path.path_type != "ImplementationSpecific");
            let is_secure =
                spec.tls.iter().flatten().any(|tls| tls.hosts.iter().flatten().any(|it| it == host));
            Some(format!("{}://{host}{}", if is_secure { "https" } else { "http" }, path.unwrap_or_default()))
        })
    });
    of_ingress.or_else(|| {
        let http =
            view.linked::<HttpRoute>(from(Kind::HttpRoute)).into_iter().flat_map(|it| &it.spec.hostnames);
        let grpc =
            view.linked::<GrpcRoute>(from(Kind::GrpcRoute)).into_iter().flat_map(|it| &it.spec.hostnames);
        http.chain(grpc).find(is_exact).map(|host| format!("http://{host}"))
    })
}

/// The name by which pods reach it through the gateway.
pub(super) fn inside(view: &View, service: &KubeService) -> Option<String> {
    existing::inside_names(view, service).pop().map(|host| format!("http://{host}"))
}
