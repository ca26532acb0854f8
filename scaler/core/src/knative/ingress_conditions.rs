//! The `IngressReady` condition, which Routes and DomainMappings share.

use tidegate_api::Route;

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
