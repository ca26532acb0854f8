//! The objects that routes come from, the hosts that they ask for, and why one with no fault may not be served.

use tidegate_api::{Kind, Object, Route};
use tidegate_proto::RouteId;

use crate::engine::{Store, View};
use crate::ingress;
use crate::knative::hosts::{cluster_host, public_host};
use crate::model::source_id;
use crate::object::metadata::{controller, host_of};

/// The kinds of object that routes come from.
pub const ROUTE_KINDS: [Kind; 9] = [
    Kind::Service,
    Kind::Route,
    Kind::DomainMapping,
    Kind::KubeService,
    Kind::Ingress,
    Kind::HttpRoute,
    Kind::GrpcRoute,
    Kind::TcpRoute,
    Kind::TlsRoute,
];

/// Each object that may have a route, with that route's id. A Knative Service stands for its Route.
pub(super) fn all(store: &Store) -> impl Iterator<Item = (RouteId, &Object)> {
    store.keys().filter(|(kind, _)| ROUTE_KINDS.contains(kind)).filter_map(|(kind, key)| {
        let object = store.get(kind, key)?;
        let is_owned = kind == Kind::Route && controller(object.meta(), Kind::Service).is_some();
        (!is_owned).then(|| (source_id(kind, key), object))
    })
}

/// The host names that an object asks for.
pub(super) fn hosts(view: &View, object: &Object) -> Vec<String> {
    match object {
        Object::Service(_) | Object::Route(_) => {
            let network = &view.settings().network;
            let inside = tags(object).map(|tag| cluster_host(network, &object.key(), tag));
            tags(object).flat_map(|tag| public_host(network, object.meta(), tag)).chain(inside).collect()
        }
        Object::DomainMapping(_) => vec![object.key().name],
        Object::Ingress(ingress) => Vec::from_iter(ingress::hosts(ingress)),
        Object::HttpRoute(route) => route.spec.hostnames.clone(),
        Object::GrpcRoute(route) => route.spec.hostnames.clone(),
        Object::TlsRoute(route) => route.spec.hostnames.clone(),
        _ => Vec::new(),
    }
}

/// Whether it is a canary Ingress, which is served through the rules of its main Ingress.
pub(super) fn is_canary(view: &View, object: &Object) -> bool {
    matches!(object, Object::Ingress(ingress)
        if ingress::is_ours(view, ingress) && view.policy(&ingress.metadata).canary.enabled)
}

/// Why the gateway has no rule for `host` from an object that has no fault.
pub(super) fn why_unserved(view: &View, object: &Object, host: &str) -> String {
    match object {
        Object::Ingress(ingress) if !ingress::is_ours(view, ingress) => {
            "It is not of Tidegate's class. Set its spec.ingressClassName to tidegate.".into()
        }
        _ if object.kind().is_gateway_route() => {
            "No listener of Tidegate's serves it for this host. Check its parentRefs, and their Gateway's class and status."
                .into()
        }
        Object::Service(_) | Object::Route(_) => match url_in_place_of(view, object, host) {
            Some(url) => format!("It is cluster-local, so only pods reach it, at {url}."),
            None => "The first Revision for this host is not ready yet.".into(),
        },
        _ => "It has no rule for this host yet.".into(),
    }
}

/// The URL that a Knative Service or Route has been given instead of the public `host`.
fn url_in_place_of<'s>(view: &View<'s>, object: &Object, host: &str) -> Option<&'s String> {
    let is_meant = |tag: &Option<&str>| {
        public_host(&view.settings().network, object.meta(), *tag).as_deref() == Ok(host)
    };
    let status = view.get::<Route>(&object.key())?.status.as_ref()?;
    let url = match tags(object).find(is_meant)? {
        None => &status.url,
        tag => &status.traffic.iter().find(|target| target.tag.as_deref() == tag)?.url,
    };
    url.as_ref().filter(|url| host_of(url) != host)
}

/// `None` for the main host of a Knative Service or Route, and then each of its tags.
fn tags(object: &Object) -> impl Iterator<Item = Option<&str>> {
    let traffic = match object {
        Object::Service(service) => &service.spec.traffic[..],
        Object::Route(route) => &route.spec.traffic,
        _ => &[],
    };
    [None].into_iter().chain(traffic.iter().filter_map(|target| target.tag.as_deref()).map(Some))
}
