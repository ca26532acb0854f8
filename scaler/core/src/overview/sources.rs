//! The objects that routes come from, and what their specs and statuses say about why one is not served.

use tidegate_api::gateway::AnyRoute;
use tidegate_api::{Kind, Object, Status};
use tidegate_proto::RouteId;

use crate::engine::{Store, View};
use crate::ingress;
use crate::model::source_id;
use crate::object::conditions::{ConditionState, HasStatus, READY};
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
pub(super) fn hosts(object: &Object) -> Vec<String> {
    let of_url = |url: Option<&String>| Vec::from_iter(url.map(|url| host_of(url).to_owned()));
    match object {
        Object::Service(service) => of_url(service.status.as_ref().and_then(|status| status.url.as_ref())),
        Object::Route(route) => of_url(route.status.as_ref().and_then(|status| status.url.as_ref())),
        Object::DomainMapping(_) => vec![object.key().name],
        Object::Ingress(ingress) => Vec::from_iter(ingress::hosts(ingress)),
        Object::HttpRoute(route) => route.spec.hostnames.clone(),
        Object::GrpcRoute(route) => route.spec.hostnames.clone(),
        Object::TlsRoute(route) => route.spec.hostnames.clone(),
        _ => Vec::new(),
    }
}

/// The conditions of an object that have failed.
pub(super) fn failures(object: &Object) -> Vec<String> {
    let of_knative = |status: Option<&Status>| {
        let ready = ConditionState::stored(status, READY);
        // The further lines quote the app's output, which is shown with the app.
        Vec::from_iter(ready.message.lines().next().filter(|_| ready.is_failed()).map(String::from))
    };
    match object {
        Object::Service(service) => of_knative(service.common()),
        Object::Route(route) => of_knative(route.common()),
        Object::DomainMapping(mapping) => of_knative(mapping.common()),
        Object::HttpRoute(route) => of_parents(route),
        Object::GrpcRoute(route) => of_parents(route),
        Object::TcpRoute(route) => of_parents(route),
        Object::TlsRoute(route) => of_parents(route),
        _ => Vec::new(),
    }
}

/// Why the gateway has no rule from an object that has no fault.
pub(super) fn why_unserved(view: &View, object: &Object) -> &'static str {
    match object {
        Object::Ingress(ingress) if !ingress::is_ours(view, ingress) => {
            "It is not of Tidegate's class. Set its spec.ingressClassName to tidegate."
        }
        _ if object.kind().is_gateway_route() => {
            "No listener of Tidegate's serves it for this host. Check its parentRefs, and their Gateway's class and status."
        }
        Object::Service(_) | Object::Route(_) => "Its first Revision is not ready yet.",
        _ => "It has no rule for this host yet.",
    }
}

fn of_parents<M: Default>(route: &AnyRoute<M>) -> Vec<String> {
    let parents = route.status.iter().flat_map(|status| &status.parents);
    let ours = parents.filter(|parent| parent.controller_name == tidegate_api::gateway::CONTROLLER);
    let failed = ours.flat_map(|parent| &parent.conditions).filter(|condition| {
        condition.status == "False" && ["Accepted", "ResolvedRefs"].contains(&condition.type_.as_str())
    });
    failed.map(|condition| condition.message.clone()).collect()
}
