//! Validates a Gateway's spec and each of its listeners. A check's error is the condition to report.

use tidegate_api::gateway::{GROUP, Gateway, Listener};
use tidegate_api::{Key, Kind, Source};

use super::reference_grants::check_reference;
use crate::engine::View;
use crate::object::conditions::ConditionState;
use crate::routing::access;

const ROUTE_KINDS: [Kind; 2] = [Kind::HttpRoute, Kind::GrpcRoute];

/// Fails if the Gateway uses a feature that keeps all of it from being served.
pub(super) fn check_gateway(gateway: &Gateway) -> Result<(), ConditionState> {
    let spec = &gateway.spec;
    let refuse = |reason, message: &str| Err(ConditionState::failed(reason, message));
    let takes_listener_sets =
        spec.allowed_listeners.as_ref().is_some_and(|allowed| allowed["namespaces"]["from"] != "None");
    if spec.infrastructure.parameters_ref.is_some() {
        refuse("InvalidParameters", "Tidegate takes no parameters. Remove spec.infrastructure.parametersRef.")
    } else if spec.addresses.iter().any(|address| {
        !address.value.is_empty() || address.type_.as_ref().is_some_and(|type_| type_ != "IPAddress")
    }) {
        refuse(
            "UnsupportedAddress",
            "Tidegate assigns no addresses. Ask the load balancer for one under spec.infrastructure.annotations instead.",
        )
    } else if spec.tls.is_some() {
        refuse("Invalid", "Tidegate does not read spec.tls. Use a client-certificate Plugin in its place.")
    } else if takes_listener_sets || spec.default_scope.as_ref().is_some_and(|scope| scope != "None") {
        refuse(
            "Invalid",
            "Tidegate has no ListenerSets and no default Gateways. Remove allowedListeners and defaultScope.",
        )
    } else {
        Ok(())
    }
}

/// Fails if this listener cannot be served.
pub(super) fn check(gateway: &Gateway, listener: &Listener) -> Result<(), ConditionState> {
    let tls = listener.tls.clone().unwrap_or_default();
    if !is_http(listener) {
        let message = format!("Tidegate does not serve {:?}. Use HTTP or HTTPS.", listener.protocol);
        Err(ConditionState::failed("UnsupportedProtocol", message))
    } else if !tls.options.is_empty() || tls.mode.is_some_and(|mode| mode != "Terminate") {
        Err(ConditionState::failed(
            "UnsupportedValue",
            "Tidegate terminates TLS, and has no options for it. Remove them.",
        ))
    } else {
        conflict(gateway, listener)
            .map_or(Ok(()), |conflict| Err(ConditionState::failed("PortUnavailable", conflict.message)))
    }
}

/// The listener's `Conflicted` condition, if it clashes with another listener on its port.
pub(super) fn conflict(gateway: &Gateway, listener: &Listener) -> Option<ConditionState> {
    let others = gateway
        .spec
        .listeners
        .iter()
        .filter(|other| other.name != listener.name && other.port == listener.port);
    others.filter(|other| is_http(other) && is_http(listener)).find_map(|other| {
        let (reason, what) = match other.protocol == listener.protocol {
            true if other.hostname != listener.hostname => return None,
            true => ("HostnameConflict", "the same hostname"),
            false => ("ProtocolConflict", "another protocol"),
        };
        Some(ConditionState::ok_because(
            reason,
            format!("Listener {:?} has this port with {what}. Change one of the two.", other.name),
        ))
    })
}

pub(super) fn has_tls(listener: &Listener) -> bool {
    listener.protocol == "HTTPS"
}

/// The listener's host name, or `*`. It tells apart the listeners that share a port.
pub(super) fn section(listener: &Listener) -> &str {
    listener.hostname.as_deref().unwrap_or("*")
}

/// The kinds of route that it takes.
pub(super) fn kinds(listener: &Listener) -> Vec<Kind> {
    let asked = &listener.allowed_routes.kinds;
    let is_asked = |kind: &Kind| {
        asked.is_empty()
            || asked.iter().any(|wanted| {
                wanted.kind == kind.name() && wanted.group.as_ref().is_none_or(|group| group == GROUP)
            })
    };
    ROUTE_KINDS.into_iter().filter(|kind| is_http(listener) && is_asked(kind)).collect()
}

/// The Secret of each of the listener's `certificateRefs`, or the reason why that reference is not allowed.
pub(super) fn certificates(
    view: &View,
    gateway: &Gateway,
    listener: &Listener,
) -> Vec<Result<Source, ConditionState>> {
    let namespace = Key::from_meta(&gateway.metadata).namespace;
    let named = listener.tls.iter().filter(|_| has_tls(listener)).flat_map(|tls| &tls.certificate_refs);
    let sources = named.map(|reference| {
        let (kind, key) = (reference.group_and_kind("", "Secret"), reference.key(&namespace));
        if kind != ("", "Secret") {
            return Err(invalid_certificate(format!("{} {key} is no Secret. Name one.", kind.1)));
        }
        check_reference(view, Kind::Gateway, &namespace, kind, &key).map(|()| Source::Secret(key))
    });
    sources.collect()
}

/// Fails if a certificate of the listener is missing, not permitted or invalid.
pub(super) fn check_certificates(
    view: &View,
    gateway: &Gateway,
    listener: &Listener,
) -> Result<(), ConditionState> {
    let sources = certificates(view, gateway, listener);
    if sources.is_empty() && has_tls(listener) {
        return Err(invalid_certificate(
            "HTTPS needs a certificate. Name a Secret under tls.certificateRefs.".into(),
        ));
    }
    for source in sources {
        if let Some(why) = access::certificate_fault(view, &source?) {
            return Err(invalid_certificate(why));
        }
    }
    Ok(())
}

/// Fails if `allowedRoutes` names a kind of route that the listener cannot serve.
pub(super) fn check_kinds(listener: &Listener) -> Result<(), ConditionState> {
    let is_valid = listener.allowed_routes.kinds.len() <= kinds(listener).len();
    let refusal = || {
        ConditionState::failed(
            "InvalidRouteKinds",
            "Tidegate serves HTTPRoute and GRPCRoute. Remove the other kinds.",
        )
    };
    if is_valid { Ok(()) } else { Err(refusal()) }
}

fn is_http(listener: &Listener) -> bool {
    matches!(listener.protocol.as_str(), "HTTP" | "HTTPS")
}

fn invalid_certificate(message: String) -> ConditionState {
    ConditionState::failed("InvalidCertificateRef", message)
}
