//! A GatewayClass: whether it is ours, and what it supports.

use std::ops::RangeInclusive;

use tidegate_api::Key;
use tidegate_api::gateway::{CLASS, CONTROLLER, Feature, Gateway, GatewayClass, GatewayClassStatus};

use super::conditions::{ACCEPTED, into_state};
use crate::engine::View;
use crate::model::Action;
use crate::object::conditions::{ConditionState, standard};

const SUPPORTED_VERSION: &str = "SupportedVersion";
/// The releases of Gateway API that are served in full, by their major and minor numbers.
const SUPPORTED: RangeInclusive<(u32, u32)> = (1, 4)..=(1, 6);

/// The features for `status.supportedFeatures`, sorted by name as the specification requires.
const FEATURES: [&str; 47] = [
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayInfrastructurePropagation",
    "GatewayPort8080",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteRetry",
    "HTTPRouteRetryBackendTimeout",
    "HTTPRouteRetryConnectionError",
    "HTTPRouteSchemeRedirect",
    "ListenerSet",
    "ReferenceGrant",
    "TCPRoute",
    "TLSRoute",
    "TLSRouteModeMixed",
    "TLSRouteModeTerminate",
];
/// The kinds that got the version `v1` later than the others, each with that release. Older versions are not watched.
const LATER_KINDS: [(&str, (u32, u32)); 3] =
    [("ListenerSet", (1, 5)), ("TLSRoute", (1, 5)), ("TCPRoute", (1, 6))];

/// The Gateway with this key, if it is ours. Without a cluster there is no other controller.
pub(crate) fn our_gateway<'s>(view: &View<'s>, key: &Key) -> Option<&'s Gateway> {
    let gateway = view.get::<Gateway>(key)?;
    let name = &gateway.spec.gateway_class_name;
    let class = view.get::<GatewayClass>(&Key::new("", name));
    let is_ours =
        class.map_or(name == CLASS, |class| class.spec.controller_name == CONTROLLER && check(class).is_ok());
    (is_ours || view.internal_service().is_none()).then_some(gateway)
}

pub(crate) fn reconcile(view: &View, key: &Key) -> Option<Action> {
    let class = view.get::<GatewayClass>(key).filter(|class| class.spec.controller_name == CONTROLLER)?;
    let old = class.status.clone().unwrap_or_default();
    let version = view.gateway_api_version();
    let supported = version.map(|version| (SUPPORTED_VERSION, check_version(version)));
    let conditions = [(ACCEPTED, into_state(&check(class)))].into_iter().chain(supported);
    let conditions = standard(conditions, &old.conditions, &class.metadata, view.now);
    // Older CRDs lack `supportedFeatures`, or give it another type.
    let features = if version.is_some_and(is_too_old) { &[][..] } else { &FEATURES };
    let unread = version.map(unread_kinds).unwrap_or_default();
    let features = features.iter().filter(|name| !unread.iter().any(|kind| name.starts_with(kind)));
    let supported_features: Vec<_> = features.map(|&name| Feature { name: name.into() }).collect();

    // If the conditions were stored without the features, the API server pruned that field. Writing it again would
    // loop for ever.
    let has_features = old.supported_features.is_empty() || old.supported_features == supported_features;
    if has_features && conditions == old.conditions {
        return None;
    }
    let status = Some(GatewayClassStatus { conditions, supported_features });
    Some(Action::UpdateStatus(GatewayClass { status, ..GatewayClass::clone(class) }.into()))
}

fn check_version(version: &str) -> ConditionState {
    let found = match version {
        "" => "The CRDs of Gateway API do not state their release.".to_owned(),
        version => format!("The CRDs are those of Gateway API {version:.40}."),
    };
    if release(version).is_some_and(|release| SUPPORTED.contains(&release)) {
        let unread = unread_kinds(version).join(", ");
        let remark =
            if unread.is_empty() { unread } else { format!(" These kinds need a later release: {unread}.") };
        return ConditionState::ok_because(SUPPORTED_VERSION, found + &remark);
    }
    let effect = if is_too_old(version) {
        "Routes are served, but BackendTLSPolicies are not read. Upgrade the CRDs."
    } else {
        "Routes are served, but fields of other releases are not read."
    };
    let ((first_major, first_minor), (last_major, last_minor)) = SUPPORTED.into_inner();
    let range = format!("v{first_major}.{first_minor} to v{last_major}.{last_minor}");
    ConditionState::failed("UnsupportedVersion", format!("{found} Tidegate supports {range}. {effect}"))
}

fn unread_kinds(version: &str) -> Vec<&'static str> {
    let is_later = |since: &(u32, u32)| release(version).is_some_and(|release| release < *since);
    LATER_KINDS.iter().filter(|(_, since)| is_later(since)).map(|(kind, _)| *kind).collect()
}

fn is_too_old(version: &str) -> bool {
    release(version).is_some_and(|release| release < *SUPPORTED.start())
}

/// The major and minor numbers of a version such as `v1.4.0-rc.1`.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.strip_prefix('v')?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn check(class: &GatewayClass) -> Result<(), ConditionState> {
    let refusal = ConditionState::failed(
        "InvalidParameters",
        "Tidegate takes no parameters. Remove spec.parametersRef.",
    );
    if class.spec.parameters_ref.is_some() { Err(refusal) } else { Ok(()) }
}
