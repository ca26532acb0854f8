//! The ways to find objects other than by name.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::gateway::RouteSpec;
use tidegate_api::{Key, Kind, Object, Route, dependencies, keys};

use crate::engine::Link;
use crate::gateway_api::address;
use crate::ingress;
use crate::object::metadata::{controller, host_of};

pub(crate) fn links_of(object: &Object) -> Vec<Link> {
    let (meta, kind, namespace) = (object.meta(), object.kind(), object.key().namespace);
    let beside = |name: &str| Key::new(&namespace, name);
    let needs = || dependencies::of(meta).into_iter().map(|name| Link::WakesWith(kind, beside(name)));
    match object {
        Object::Service(_) => needs().collect(),
        Object::Revision(_) => {
            Vec::from_iter(keys::label(meta, keys::CONFIGURATION).map(|name| Link::RevisionOf(beside(name))))
        }
        Object::KubeService(service) => {
            let alias = controller(meta, Kind::Route).map(|owner| Link::AliasOf(beside(&owner.name)));
            needs().chain(alias).chain(address::targets(service).map(|(_, to)| Link::LeadsTo(to))).collect()
        }
        Object::Route(route) => of_route(route, beside),
        Object::EndpointSlice(_) => Vec::from_iter(
            keys::label(meta, "kubernetes.io/service-name").map(|name| Link::SliceOf(beside(name))),
        ),
        Object::Ingress(object) => ingress::links(object),
        Object::DomainMapping(mapping) => vec![Link::SendsTo(kind, beside(&mapping.spec.ref_.name))],
        Object::IngressClass(_) => Vec::from_iter(is_default(meta).then_some(Link::DefaultIngressClass)),
        Object::Gateway(gateway) => {
            gateway.spec.listeners.iter().map(|it| Link::ListensOn(it.port)).collect()
        }
        Object::HttpRoute(route) => of_gateway_route(kind, &route.spec, &namespace),
        Object::GrpcRoute(route) => of_gateway_route(kind, &route.spec, &namespace),
        Object::ReferenceGrant(_) => vec![Link::GrantIn(namespace.clone())],
        Object::BackendTlsPolicy(it) => {
            it.spec.target_refs.iter().map(|it| Link::PolicyFor(beside(&it.name))).collect()
        }
        _ => Vec::new(),
    }
}

fn of_route(route: &Route, beside: impl Fn(&str) -> Key) -> Vec<Link> {
    let served = route.status.iter().flat_map(|status| &status.traffic);
    let targets = route.spec.traffic.iter().chain(served.clone()).flat_map(|target| {
        let to = |kind, name: &Option<String>| Some(Link::RouteTo(kind, beside(name.as_ref()?)));
        [to(Kind::Revision, &target.revision_name), to(Kind::Configuration, &target.configuration_name)]
    });
    let urls = route.status.iter().map(|status| &status.url).chain(served.map(|target| &target.url));
    let hosts = urls.flatten().map(|url| Link::RouteAt(host_of(url).to_owned()));
    targets.flatten().chain(hosts).collect()
}

fn of_gateway_route<Match: Default>(kind: Kind, spec: &RouteSpec<Match>, namespace: &str) -> Vec<Link> {
    let parents = spec.parent_refs.iter().map(|parent| Link::ChildOf(kind, parent.key(namespace)));
    parents.chain(spec.backends().map(|backend| Link::SendsTo(kind, backend.key(namespace)))).collect()
}

fn is_default(class: &ObjectMeta) -> bool {
    keys::annotation(class, "ingressclass.kubernetes.io/is-default-class") == Some("true")
}
