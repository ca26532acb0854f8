//! Decides under which secondary indexes the store lists each object.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::gateway::RouteSpec;
use tidegate_api::{Key, Kind, Object, Route, dependencies, keys};

use crate::engine::Index;
use crate::gateway_api::parent;
use crate::ingress;
use crate::object::metadata::{controller, host_of};
use crate::routing::target_ports;

/// The kinds of object whose hosts may get certificates from ACME.
pub(crate) const KINDS_WITH_HOSTS: [Kind; 3] = [Kind::Route, Kind::DomainMapping, Kind::Ingress];

pub(crate) fn indexes_for(object: &Object) -> Vec<Index> {
    let mut indexes = indexes_by_content(object);
    if KINDS_WITH_HOSTS.contains(&object.kind()) {
        indexes.push(Index::ByNamespace(object.kind(), object.key().namespace));
    }
    indexes
}

fn indexes_by_content(object: &Object) -> Vec<Index> {
    let (meta, kind, namespace) = (object.meta(), object.kind(), object.key().namespace);
    let sibling_key = |name: &str| Key::new(&namespace, name);
    let needs =
        || dependencies::all(meta).into_iter().map(|name| Index::AppsByDependency(kind, sibling_key(name)));
    match object {
        Object::Service(_) => needs().collect(),
        Object::Revision(_) => Vec::from_iter(
            keys::label(meta, keys::CONFIGURATION)
                .map(|name| Index::RevisionsByConfiguration(sibling_key(name))),
        ),
        Object::KubeService(service) => {
            let alias =
                controller(meta, Kind::Route).map(|owner| Index::AliasesByRoute(sibling_key(&owner.name)));
            needs().chain(alias).chain(target_ports::indexes(service)).collect()
        }
        Object::Route(route) => route_indexes(route, sibling_key),
        Object::EndpointSlice(_) => Vec::from_iter(
            keys::label(meta, "kubernetes.io/service-name")
                .map(|name| Index::SlicesByService(sibling_key(name))),
        ),
        Object::Ingress(object) => ingress::indexes(object),
        Object::DomainMapping(mapping) => {
            vec![Index::RoutesByBackend(kind, sibling_key(&mapping.spec.ref_.name))]
        }
        Object::IngressClass(_) => Vec::from_iter(is_default(meta).then_some(Index::DefaultIngressClass)),
        Object::Gateway(gateway) => {
            let by_port = gateway.spec.listeners.iter().map(|listener| Index::GatewaysByPort(listener.port));
            let addresses = gateway.spec.addresses.iter().filter_map(|address| address.value.parse().ok());
            by_port.chain(addresses.map(Index::GatewaysByAddress)).collect()
        }
        Object::ListenerSet(set) => parent::indexes(set),
        Object::TcpRoute(route) => gateway_route_indexes(kind, &route.spec, &namespace),
        Object::TlsRoute(route) => gateway_route_indexes(kind, &route.spec, &namespace),
        Object::HttpRoute(route) => gateway_route_indexes(kind, &route.spec, &namespace),
        Object::GrpcRoute(route) => gateway_route_indexes(kind, &route.spec, &namespace),
        Object::ReferenceGrant(_) => vec![Index::GrantsByNamespace(namespace.clone())],
        Object::BackendTlsPolicy(policy) => policy
            .spec
            .target_refs
            .iter()
            .map(|target| Index::TlsPoliciesByService(sibling_key(&target.name)))
            .collect(),
        _ => Vec::new(),
    }
}

fn route_indexes(route: &Route, sibling_key: impl Fn(&str) -> Key) -> Vec<Index> {
    let served = route.status.iter().flat_map(|status| &status.traffic);
    let targets = route.spec.traffic.iter().chain(served.clone()).flat_map(|target| {
        let to = |kind, name: &Option<String>| Some(Index::RoutesByTarget(kind, sibling_key(name.as_ref()?)));
        [to(Kind::Revision, &target.revision_name), to(Kind::Configuration, &target.configuration_name)]
    });
    let urls = route.status.iter().map(|status| &status.url).chain(served.map(|target| &target.url));
    let hosts = urls.flatten().map(|url| Index::RoutesByHost(host_of(url).to_owned()));
    targets.flatten().chain(hosts).collect()
}

/// The Services that an object's routes lead to.
pub(crate) fn backend_keys(object: &Object) -> BTreeSet<Key> {
    let backend = |index| if let Index::RoutesByBackend(_, key) = index { Some(key) } else { None };
    indexes_for(object).into_iter().filter_map(backend).collect()
}

fn gateway_route_indexes<Match: Default>(kind: Kind, spec: &RouteSpec<Match>, namespace: &str) -> Vec<Index> {
    let parents = spec.parent_refs.iter().map(|parent| Index::RoutesByGateway(kind, parent.key(namespace)));
    let backends = spec.backends().cloned().chain(spec.auth_servers());
    parents.chain(backends.map(|backend| Index::RoutesByBackend(kind, backend.key(namespace)))).collect()
}

fn is_default(class: &ObjectMeta) -> bool {
    keys::annotation(class, "ingressclass.kubernetes.io/is-default-class") == Some("true")
}
