//! The `IngressReady` and `CertificateProvisioned` conditions, which Routes and DomainMappings share.

use tidegate_api::Route;

use crate::engine::View;
use crate::object::conditions::{ConditionState, HasStatus, INGRESS_READY, is_current};

/// Whether some gateway may still be sending traffic by an earlier state of the Route.
pub(super) fn is_switching(route: &Route) -> bool {
    let serving = route.status.as_ref().is_some_and(|status| !status.traffic.is_empty());
    !is_current(&route.metadata, route.common())
        || serving && ConditionState::stored(route.common(), INGRESS_READY) == not_routed_yet()
}

pub(super) fn not_routed_yet() -> ConditionState {
    ConditionState::pending("IngressNotConfigured", "Waiting for every gateway to serve it.")
}

pub(super) fn no_certificate(view: &View) -> ConditionState {
    let tls = &view.settings().tls;
    if tls.default_certificate.is_some() || !tls.certificates.is_empty() {
        return ConditionState::ok_because(
            "CertificateExternallyProvided",
            "It is served with the certificates in the settings.",
        );
    }
    ConditionState::ok_because("TLSNotEnabled", "It is served over plain HTTP.")
}
