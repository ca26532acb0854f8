//! `tidegate.dev/tcp-ports`: the ports that a Service's `-tidegate` name carries as TCP.
//!
//! A TCP connection names no host, so only the port at which it arrives can say whom it is for. Such a name therefore
//! leads to a proxy Service of its own in Tidegate's namespace, and not to the one that all others share.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ServicePort;
use tidegate_api::{Key, Kind, KubeService, tcp};
use tidegate_proto::{Listener, OwnPort, Route, Rule, VirtualHost};

use crate::backends;
use crate::engine::View;
use crate::model::Action;
use crate::object::kube_service;
use crate::object::metadata::child_of;
use crate::routing::target_ports::{self, TCP_SERVICE};
use crate::routing::tcp::{TcpRemarks, adapt};

/// The Service in Tidegate's namespace that carries these ports, once it exists.
pub(super) fn proxy_service<'s>(view: &View<'s>, service: &KubeService) -> Option<&'s KubeService> {
    let internal = view.internal_service().filter(|_| !tcp::ports(service).is_empty())?;
    view.sibling::<KubeService>(internal, &proxy_service_name(service)).map(|proxy| &**proxy)
}

/// The write that gives the proxy Service the listed ports, beside the one for HTTP.
pub(super) fn reconcile(view: &View, service: &KubeService) -> Option<Action> {
    let wanted =
        BTreeSet::from_iter(tcp::ports(service).iter().filter_map(|port| u16::try_from(port.port).ok()));
    let internal = view.get::<KubeService>(view.internal_service().filter(|_| !wanted.is_empty())?)?;
    let stored = proxy_service(view, service);
    let mut ports = target_ports::allocate(view, &service.metadata, stored, &wanted)?;
    let is_free = |port: &&ServicePort| ports.iter().all(|taken| taken.port != port.port);
    let for_http = Vec::from_iter(kube_service::ports(internal).filter(is_free).cloned());
    ports.extend(for_http);

    let mut proxy = stored.cloned().unwrap_or_else(|| KubeService {
        metadata: child_of(Kind::KubeService, &internal.metadata, &proxy_service_name(service)),
        ..KubeService::default()
    });
    let annotations = proxy.metadata.annotations.get_or_insert_default();
    annotations.insert(TCP_SERVICE.into(), Key::from_meta(&service.metadata).to_string());
    let spec = proxy.spec.get_or_insert_default();
    spec.selector = internal.spec.as_ref().and_then(|spec| spec.selector.clone());
    spec.ports = Some(ports);
    Action::to_store(stored, proxy)
}

/// Deletes `proxy` if the Service that it is for has gone, or lists no ports.
pub(super) fn release_unused(view: &View, proxy: &KubeService) -> Option<Action> {
    let owner = view.get::<KubeService>(&target_ports::owner(view, proxy, TCP_SERVICE)?);
    let is_used = owner
        .and_then(|owner| proxy_service(view, owner))
        .is_some_and(|used| used.metadata.name == proxy.metadata.name);
    (!is_used).then(|| Action::Delete(proxy.clone().into()))
}

/// The ports that the gateway opens for the Service, and their rules.
pub(crate) fn compile(view: &View, service: &KubeService, remarks: &mut TcpRemarks) -> Route {
    let targets =
        proxy_service(view, service).map(|proxy| target_ports::owned(view, proxy)).unwrap_or_default();
    let mut route = Route::default();
    for (public, number) in targets {
        let Some(port) = tcp::ports(service).into_iter().find(|port| port.port == i32::from(public)) else {
            continue;
        };
        route.ports.push(OwnPort { number, public, internal: true, ..OwnPort::default() });
        let rules = vec![rule(view, service, port, remarks)];
        route.hosts.push(VirtualHost {
            listener: Listener::InternalTcp(number),
            names: vec!["*".into()],
            rules,
        });
    }
    route
}

pub(crate) fn rule(view: &View, service: &KubeService, port: &ServicePort, remarks: &mut TcpRemarks) -> Rule {
    let rule = backends::port_rule(view, service, port);
    let mut rule = backends::with_tcp_options(view, &Key::from_meta(&service.metadata), rule, remarks);
    adapt(view, &mut rule, remarks);
    rule
}

fn proxy_service_name(service: &KubeService) -> String {
    target_ports::service_name("tcp", &service.metadata)
}
