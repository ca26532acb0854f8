//! Finds a URL for a scaled Kubernetes Service, which unlike a Knative Service has none in its status.

use std::collections::BTreeMap;

use tidegate_api::{Key, Kind, KubeService, scaled, tcp};
use tidegate_proto::{Filter, Listener, OwnPort, PathMatch, Route, RouteId, Rule};

use crate::engine::{Index, View};
use crate::existing;
use crate::model::{pool_id, source_id};
use crate::object::kube_service;
use crate::routing::acme;

/// The URL of the first Ingress or Gateway API route that leads to the Service. It is read from the compiled `routes`, so
/// an object that Tidegate does not serve gives none.
pub(super) fn public(view: &View, routes: &BTreeMap<RouteId, Route>, service: &Key) -> Option<String> {
    let ids = [Kind::Ingress, Kind::HttpRoute, Kind::GrpcRoute].into_iter().flat_map(|kind| {
        let keys = view.keys_by_index(Index::RoutesByBackend(kind, service.clone()));
        keys.into_iter().map(move |key| source_id(kind, key))
    });
    let mut urls = Vec::new();
    for route in ids.filter_map(|id| routes.get(&id)) {
        for host in &route.hosts {
            let name = host.names.iter().find(|name| !name.starts_with('*'));
            let rule = host.rules.iter().find(|rule| leads_to(rule, service));
            let Some((name, rule)) = name.zip(rule) else { continue };
            let (is_secure, port) = match host.listener {
                Listener::Public => {
                    let has_certificate = has_secret(route, name) || acme::has_certificate(view, name);
                    (has_certificate || requires_https(rule), None)
                }
                Listener::Own(number) if let Some(port) = own_port(routes, number) => {
                    (port.tls, Some(port.public))
                }
                _ => continue,
            };
            let (scheme, usual_port) = if is_secure { ("https", 443) } else { ("http", 80) };
            let port =
                port.filter(|port| *port != usual_port).map(|port| format!(":{port}")).unwrap_or_default();
            urls.push((!is_secure, format!("{scheme}://{name}{port}{}", path(rule))));
        }
    }
    urls.into_iter().min_by_key(|(is_plain, _)| *is_plain).map(|(_, url)| url)
}

fn leads_to(rule: &Rule, service: &Key) -> bool {
    let (scaled, plain) = (pool_id(&scaled::virtual_revision(service)), format!("service/{service}:"));
    rule.split.iter().any(|target| target.pool == scaled || target.pool.as_str().starts_with(&plain))
        || rule.branches.iter().any(|(_, branch)| leads_to(branch, service))
}

fn requires_https(rule: &Rule) -> bool {
    rule.filters.contains(&Filter::RequireHttps)
        || rule.branches.iter().any(|(_, branch)| requires_https(branch))
}

fn has_secret(route: &Route, host: &str) -> bool {
    let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
    let covers = |name: &String| name == host || Some(name) == wildcard.as_ref();
    route
        .certificates
        .iter()
        .any(|certificate| certificate.names.is_empty() || certificate.names.iter().any(covers))
}

fn own_port(routes: &BTreeMap<RouteId, Route>, number: u16) -> Option<&OwnPort> {
    let of_gateways =
        routes.range(RouteId::new("gateway/")..).take_while(|(id, _)| id.as_str().starts_with("gateway/"));
    of_gateways.flat_map(|(_, route)| &route.ports).find(|port| port.number == number)
}

/// A regular expression is left out.
fn path(rule: &Rule) -> &str {
    match &rule.when.path {
        Some(PathMatch::Exact(path) | PathMatch::Prefix(path) | PathMatch::Start(path)) if path != "/" => {
            path
        }
        _ => "",
    }
}

/// The name by which pods reach it through the gateway.
pub(super) fn inside(view: &View, service: &KubeService) -> Option<String> {
    let host = existing::cluster_hosts(view, service).pop()?;
    Some(match kube_service::main_port(service).filter(|port| tcp::ports(service).contains(port)) {
        Some(port) => format!("tcp://{host}:{}", port.port),
        None => format!("http://{host}"),
    })
}
