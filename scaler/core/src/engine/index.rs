//! The secondary indexes of the store. The `indexer` module decides under which of them an object is listed.

use tidegate_api::{Key, Kind};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Link {
    /// The Revisions of a Configuration.
    RevisionOf(Key),
    /// The Routes whose spec or status names a Configuration or a Revision.
    RouteTo(Kind, Key),
    /// The Routes that serve a host.
    RouteAt(String),
    /// The Kubernetes Services of a Route.
    AliasOf(Key),
    /// The apps of one kind that name an app as their dependency.
    WakesWith(Kind, Key),
    /// The EndpointSlices of a Kubernetes Service.
    SliceOf(Key),
    /// The objects of one kind that send requests to a back end of this name.
    SendsTo(Kind, Key),
    /// The Ingresses of a namespace that name the host of a claim.
    IngressAt(Key),
    /// The Ingresses of a namespace, canaries aside, that list a host under `tls`.
    CertifiedAt(Key),
    /// The Ingresses of a namespace, canaries aside, that have one path of one host.
    MainAt(Key),
    /// The canaries that have it.
    CanaryAt(Key),
    DefaultIngressClass,
    /// The routes of one kind that name a Gateway as their parent.
    ChildOf(Kind, Key),
    /// The ReferenceGrants of a namespace.
    GrantIn(String),
    /// The BackendTLSPolicies that name a Kubernetes Service.
    PolicyFor(Key),
    /// The Kubernetes Services of Gateways that lead to this port of the gateways' pods.
    LeadsTo(u16),
    /// The Gateways that have a listener on this port.
    ListensOn(u16),
}
