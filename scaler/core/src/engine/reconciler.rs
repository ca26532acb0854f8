//! The names of the reconcilers, their priority, and the kinds of object that each runs for.

use tidegate_api::{Key, Kind};

/// One reconciler for one object.
pub(crate) type Task = (Reconciler, Key);

/// In the order in which they run: what a request may be waiting for comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reconciler {
    Revision,
    Wake,
    Slots,
    TranslatePool,
    TranslateRoute,
    TranslateMapping,
    TranslateService,
    TranslateIngress,
    TranslateGateway,
    TranslateHttpRoute,
    TranslateGrpcRoute,
    /// It has no object, and the default key.
    TranslateSettings,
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

impl Reconciler {
    pub fn for_kind(kind: Kind) -> &'static [Self] {
        match kind {
            Kind::Service => &[Self::Service],
            Kind::Configuration => &[Self::Configuration, Self::Retention],
            Kind::Revision => &[Self::Revision, Self::Wake, Self::Slots, Self::TranslatePool],
            Kind::Route => &[Self::Route, Self::TranslateRoute],
            Kind::DomainMapping => &[Self::Mapping, Self::TranslateMapping],
            Kind::ClusterDomainClaim => &[Self::Claim],
            Kind::KubeService => &[Self::TranslateService, Self::KubeService],
            Kind::Ingress => &[Self::TranslateIngress, Self::Ingress],
            Kind::GatewayClass => &[Self::GatewayClass],
            Kind::Gateway => &[Self::TranslateGateway, Self::Gateway],
            Kind::HttpRoute => &[Self::TranslateHttpRoute, Self::HttpRoute],
            Kind::GrpcRoute => &[Self::TranslateGrpcRoute, Self::GrpcRoute],
            Kind::BackendTlsPolicy => &[Self::BackendTls],
            Kind::EndpointSlice | Kind::Namespace | Kind::IngressClass | Kind::ReferenceGrant => &[],
        }
    }

    /// Whether one change can make thousands of these due, none of which a held request is waiting for.
    pub fn is_bulk(self) -> bool {
        (Self::TranslateIngress..=Self::TranslateGrpcRoute).contains(&self) || self >= Self::Ingress
    }

    /// The kind of object whose owner it tells of closed routes.
    pub fn warns_about(self) -> Option<Kind> {
        use Reconciler::{
            Configuration, Gateway, GrpcRoute, HttpRoute, KubeService, Mapping, Revision, Route,
        };
        let reports = [Revision, Route, Configuration, Mapping, KubeService, Gateway, HttpRoute, GrpcRoute];
        self.kind().filter(|_| reports.contains(&self))
    }

    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| Self::for_kind(*kind).contains(&self))
    }
}
