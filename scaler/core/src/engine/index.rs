//! The secondary indexes of the store. The `indexer` module decides under which of them an object is listed.

use std::net::IpAddr;

use tidegate_api::{Key, Kind};

/// One entry of a secondary index. It lists the keys of the objects that its variant describes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Index {
    /// The Revisions of a Configuration.
    RevisionsByConfiguration(Key),
    /// The Routes whose spec or status names a Configuration or a Revision.
    RoutesByTarget(Kind, Key),
    /// The Routes that serve a host.
    RoutesByHost(String),
    /// The Kubernetes Services of a Route.
    AliasesByRoute(Key),
    /// The apps of one kind that name an app as their dependency.
    AppsByDependency(Kind, Key),
    /// The EndpointSlices of a Kubernetes Service.
    SlicesByService(Key),
    /// The objects of one kind that send requests to a back end of this name.
    RoutesByBackend(Kind, Key),
    /// The Ingresses that use a host. The key is their namespace and the name of the host's ClusterDomainClaim.
    IngressesByClaim(Key),
    /// The Ingresses, other than canaries, that list a host under `tls`. The key is their namespace and the host.
    IngressesByTlsHost(Key),
    /// The Ingresses, other than canaries, that serve one path of one host in one namespace.
    IngressesByPath(Key),
    /// The canary Ingresses for one path of one host in one namespace.
    CanariesByPath(Key),
    /// The Ingresses, other than canaries, that have rules for a host. The key is their namespace and the host.
    IngressesByHost(Key),
    /// Those of them that have an annotation which applies to the whole host.
    IngressesWithHostPolicy(Key),
    /// The Ingresses that reach a Service by its cluster IP.
    IngressesByClusterIpBackend(Key),
    /// The objects of one kind in a namespace.
    ByNamespace(Kind, String),
    /// The IngressClasses that are marked as the default.
    DefaultIngressClass,
    /// The routes of one kind that name a Gateway or a ListenerSet as their parent.
    RoutesByGateway(Kind, Key),
    /// The ReferenceGrants of a namespace.
    GrantsByNamespace(String),
    /// The BackendTLSPolicies that name a Kubernetes Service.
    TlsPoliciesByService(Key),
    /// The Kubernetes Services of Gateways and of `tcp-ports` that lead to this port of the gateways' pods.
    ServicesByTargetPort(u16),
    /// The Gateways that have a listener on this port.
    GatewaysByPort(u16),
    /// The Gateways that ask for this static address.
    GatewaysByAddress(IpAddr),
    /// The ListenerSets that name a Gateway as their parent.
    ListenerSetsByGateway(Key),
    /// Those of them that have a listener for this host name, or for `*`.
    ListenerSetsByHost(Key, String),
    /// The ListenerSets that have a listener on this port.
    ListenerSetsByPort(u16),
    /// The Kubernetes Services in a namespace that carry some Service's `tcp-ports`.
    TcpServices(String),
}
