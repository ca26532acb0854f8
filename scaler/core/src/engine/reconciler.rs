//! The names of the reconcilers, their priority, and the kinds of object that each runs for.

use tidegate_api::{Key, Kind};

/// One planner for one object.
pub(crate) type Task = (Planner, Key);

/// In the order in which they run: what a request may be waiting for comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Planner {
    Revision,
    Wake,
    Slots,
    FeedPool,
    FeedRoute,
    FeedMapping,
    FeedService,
    FeedIngress,
    FeedGateway,
    FeedHttpRoute,
    FeedGrpcRoute,
    /// It has no object, and the default key.
    FeedSettings,
    Route,
    Service,
    Configuration,
    Mapping,
    Claim,
    Retention,
    KubeService,
    Ingress,
    GatewayClass,
    Gateway,
    HttpRoute,
    GrpcRoute,
    BackendTls,
}

impl Planner {
    pub fn of(kind: Kind) -> &'static [Self] {
        match kind {
            Kind::Service => &[Self::Service],
            Kind::Configuration => &[Self::Configuration, Self::Retention],
            Kind::Revision => &[Self::Revision, Self::Wake, Self::Slots, Self::FeedPool],
            Kind::Route => &[Self::Route, Self::FeedRoute],
            Kind::DomainMapping => &[Self::Mapping, Self::FeedMapping],
            Kind::ClusterDomainClaim => &[Self::Claim],
            Kind::KubeService => &[Self::FeedService, Self::KubeService],
            Kind::Ingress => &[Self::FeedIngress, Self::Ingress],
            Kind::GatewayClass => &[Self::GatewayClass],
            Kind::Gateway => &[Self::FeedGateway, Self::Gateway],
            Kind::HttpRoute => &[Self::FeedHttpRoute, Self::HttpRoute],
            Kind::GrpcRoute => &[Self::FeedGrpcRoute, Self::GrpcRoute],
            Kind::BackendTlsPolicy => &[Self::BackendTls],
            Kind::EndpointSlice | Kind::Namespace | Kind::IngressClass | Kind::ReferenceGrant => &[],
        }
    }

    /// Whether one change can make thousands of these due, none of which a held request is waiting for.
    pub fn is_bulk(self) -> bool {
        (Self::FeedIngress..=Self::FeedGrpcRoute).contains(&self) || self >= Self::Ingress
    }

    /// The kind of object whose owner it tells of closed routes.
    pub fn reports_on(self) -> Option<Kind> {
        use Planner::{Configuration, Gateway, GrpcRoute, HttpRoute, KubeService, Mapping, Revision, Route};
        let reports = [Revision, Route, Configuration, Mapping, KubeService, Gateway, HttpRoute, GrpcRoute];
        self.kind().filter(|_| reports.contains(&self))
    }

    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| Self::of(*kind).contains(&self))
    }
}
