//! The names of the reconcilers, their priority, and the kinds of object that each runs for.

use tidegate_api::{Key, Kind};

/// One reconciler for one object.
pub(crate) type Task = (Reconciler, Key);

/// Every reconciler, in order of priority: those that a held request may be waiting for run first.
///
/// Every scaler runs the `Translate*` ones. `Wake` runs on followers, and all the others on the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reconciler {
    Revision,
    /// Divides a capacity group's units, once every member has stated its claim. Its key is the group's name.
    CapacityGroup,
    /// Scales a Revision from zero to one without waiting for the leader.
    Wake,
    /// Divides a Revision's slots among the gateways.
    Slots,
    TranslatePool,
    TranslateRoute,
    TranslateMapping,
    TranslateService,
    TranslateIngress,
    TranslateGateway,
    TranslateHttpRoute,
    TranslateGrpcRoute,
    TranslateTcpRoute,
    TranslateTlsRoute,
    /// Translates a namespace's certificates from ACME. Its key is the namespace, with no name.
    TranslateAcme,
    /// Translates the certificates that the settings name, and checks their default plugins. It has no object, and
    /// runs with the default key.
    TranslateSettings,
    Route,
    Service,
    Configuration,
    Mapping,
    Claim,
    /// Labels a Configuration's Revisions with their routing state, and deletes old ones.
    Retention,
    KubeService,
    Ingress,
    GatewayClass,
    Gateway,
    ListenerSet,
    HttpRoute,
    GrpcRoute,
    TcpRoute,
    TlsRoute,
    BackendTls,
    Plugin,
}

impl Reconciler {
    /// The reconcilers that run for each object of this kind.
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
            Kind::TcpRoute => &[Self::TranslateTcpRoute, Self::TcpRoute],
            Kind::TlsRoute => &[Self::TranslateTlsRoute, Self::TlsRoute],
            Kind::ListenerSet => &[Self::ListenerSet],
            Kind::BackendTlsPolicy => &[Self::BackendTls],
            Kind::Plugin => &[Self::Plugin],
            Kind::EndpointSlice | Kind::Namespace | Kind::IngressClass | Kind::ReferenceGrant => &[],
        }
    }

    /// Whether one change can queue thousands of these tasks. No held request waits for them, so each step runs only
    /// a few.
    pub fn is_bulk(self) -> bool {
        (Self::TranslateIngress..=Self::TranslateTlsRoute).contains(&self) || self >= Self::Ingress
    }

    /// The kind of its objects, if this reconciler is the one that emits their warnings about blocked routes.
    pub fn warns_about(self) -> Option<Kind> {
        let of_apps = [Self::Revision, Self::Route, Self::Configuration, Self::Mapping, Self::KubeService];
        self.kind().filter(|_| of_apps.contains(&self) || (Self::Gateway..=Self::TlsRoute).contains(&self))
    }

    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| Self::for_kind(*kind).contains(&self))
    }
}
