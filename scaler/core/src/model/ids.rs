//! The IDs under which a gateway knows our objects' pools, routes and pages.

use k8s_openapi::api::core::v1::ServicePort;
use tidegate_api::{Key, Kind};
use tidegate_proto::{PageId, PoolId, RouteId};

pub(crate) fn pool_id(revision: &Key) -> PoolId {
    PoolId::new(format!("revision/{revision}"))
}

/// The inverse of [`pool_id`].
pub(crate) fn revision_of(pool: &PoolId) -> Option<Key> {
    let (namespace, name) = pool.as_str().strip_prefix("revision/")?.split_once('/')?;
    Some(Key::new(namespace, name))
}

pub(crate) fn page_id(config_map: &Key) -> PageId {
    PageId::new(config_map.to_string())
}

/// The id of the route that is compiled from an object. That of a Knative Service is its Route's.
pub(crate) fn source_id(kind: Kind, key: &Key) -> RouteId {
    let prefix = match kind {
        Kind::Service | Kind::Route => "route",
        Kind::DomainMapping => "mapping",
        Kind::KubeService => "service",
        Kind::Ingress => "ingress",
        Kind::Gateway => "gateway",
        other => other.name(),
    };
    RouteId::new(format!("{prefix}/{key}"))
}

pub(crate) fn route_id(route: &Key) -> RouteId {
    source_id(Kind::Route, route)
}

pub(crate) fn mapping_id(mapping: &Key) -> RouteId {
    source_id(Kind::DomainMapping, mapping)
}

pub(crate) fn port_pool_id(service: &Key, port: &ServicePort) -> PoolId {
    PoolId::new(format!("service/{service}:{}", port.port))
}

pub(crate) fn cluster_ip_pool_id(service: &Key, port: &ServicePort) -> PoolId {
    PoolId::new(format!("cluster-ip/{service}:{}", port.port))
}

pub(crate) fn external_pool_id(service: &Key) -> PoolId {
    PoolId::new(format!("external/{service}"))
}
