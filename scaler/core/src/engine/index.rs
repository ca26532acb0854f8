//! The secondary indexes of the store. The `indexer` module decides under which of them an object is listed.

use tidegate_api::{Key, Kind};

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
    /// The Ingresses of a namespace that name the host of a claim.
    IngressesByClaim(Key),
    /// The Ingresses of a namespace, canaries aside, that list a host under `tls`.
    IngressesByTlsHost(Key),
    /// The Ingresses of a namespace, canaries aside, that have one path of one host.
    IngressesByPath(Key),
    /// The canaries that have it.
    CanariesByPath(Key),
    DefaultIngressClass,
    /// The routes of one kind that name a Gateway as their parent.
    RoutesByGateway(Kind, Key),
    /// The ReferenceGrants of a namespace.
    GrantsByNamespace(String),
    /// The BackendTLSPolicies that name a Kubernetes Service.
    TlsPoliciesByService(Key),
    /// The Kubernetes Services of Gateways that lead to this port of the gateways' pods.
    ServicesByTargetPort(u16),
    /// The Gateways that have a listener on this port.
    GatewaysByPort(u16),
}
