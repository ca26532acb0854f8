//! Validates a Gateway's spec and each of its listeners. A check's error is the condition to report.

use tidegate_api::gateway::{GROUP, Gateway, Listener};
use tidegate_api::{Key, Kind, Source};
use tidegate_proto::TcpMode;

use super::parent::{Parent, section};
use super::reference_grants::permitted_secret;
use crate::engine::{Index, View};
use crate::object::conditions::ConditionState;
use crate::routing::access;

/// What a client sends first. Listeners can share a port only if they have the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    Http,
    /// The protocols HTTPS and TLS.
    Tls,
    Tcp,
}

/// Fails if the Gateway uses a feature that keeps all of it from being served.
pub(super) fn check_gateway(gateway: &Gateway) -> Result<(), ConditionState> {
    let spec = &gateway.spec;
    let refuse = |reason, message: &str| Err(ConditionState::failed(reason, message));
    if spec.infrastructure.parameters_ref.is_some() {
        refuse("InvalidParameters", "Tidegate takes no parameters. Remove spec.infrastructure.parametersRef.")
    } else if spec
        .addresses
        .iter()
        .any(|address| address.type_.as_ref().is_some_and(|type_| type_ != "IPAddress"))
    {
        refuse(
            "UnsupportedAddress",
            "Tidegate assigns only addresses of the type IPAddress. Remove the others.",
        )
    } else if let Err(error) = spec.parsed_tls() {
        refuse("Invalid", &format!("spec.tls is not valid ({error}). Correct it."))
    } else if spec.default_scope.as_ref().is_some_and(|scope| scope != "None") {
        refuse("Invalid", "Tidegate has no default Gateways. Remove defaultScope.")
    } else {
        Ok(())
    }
}

/// The served listeners of the Gateway and of its ListenerSets, in order of precedence.
pub(super) fn all_served<'s>(view: &View<'s>, gateway: &'s Gateway) -> Vec<(Parent<'s>, &'s Listener)> {
    let all = with_listeners(Parent::all(view, gateway));
    all.filter(|(parent, listener)| is_served(view, *parent, listener)).collect()
}

pub(super) fn is_served(view: &View, parent: Parent, listener: &Listener) -> bool {
    check_gateway(parent.gateway).is_ok() && check(view, parent, listener).is_ok()
}

/// Fails if this listener cannot be served.
pub(super) fn check(view: &View, parent: Parent, listener: &Listener) -> Result<(), ConditionState> {
    let tls = listener.tls.clone().unwrap_or_default();
    let modes: &[&str] =
        if listener.protocol == "TLS" { &["Terminate", "Passthrough"] } else { &["Terminate"] };
    if transport(listener).is_none() {
        let message =
            format!("Tidegate does not serve {:?}. Use HTTP, HTTPS, TLS or TCP.", listener.protocol);
        Err(ConditionState::failed("UnsupportedProtocol", message))
    } else if !tls.options.is_empty() {
        Err(ConditionState::failed("UnsupportedValue", "Tidegate has no options for TLS. Remove them."))
    } else if tls.mode.is_some_and(|mode| !modes.contains(&mode.as_str())) {
        let message =
            format!("A listener for {} has no such TLS mode. Use {}.", listener.protocol, modes.join(" or "));
        Err(ConditionState::failed("UnsupportedValue", message))
    } else {
        conflict(view, parent, listener).map_or(Ok(()), |conflict| {
            let reason = if parent.set.is_some() { &conflict.reason } else { "PortUnavailable" };
            Err(ConditionState::failed(reason, &conflict.message))
        })
    }
}

/// The listener's `Conflicted` condition, if it clashes with another listener on its port.
///
/// A Gateway's own listeners both lose such a clash. One of a ListenerSet loses only to a listener of higher precedence.
pub(super) fn conflict(view: &View, parent: Parent, listener: &Listener) -> Option<ConditionState> {
    let own_transport = transport(listener)?;
    let rivals: Vec<&Listener> = if parent.set.is_none() {
        parent.listeners().iter().filter(|other| other.port == listener.port).collect()
    } else {
        let index =
            Index::ListenerSetsByHost(Key::from_meta(&parent.gateway.metadata), section(listener).into());
        let mut for_host =
            with_listeners(Parent::by_index(view, parent.gateway, index)).map(|(_, other)| other);
        let first_for_host = for_host.find(|other| {
            (other.port, transport(other), section(other))
                == (listener.port, Some(own_transport), section(listener))
        });
        first_on_port(view, parent.gateway, listener.port).into_iter().chain(first_for_host).collect()
    };
    rivals.into_iter().filter(|other| !std::ptr::eq(*other, listener)).find_map(|other| {
        let (reason, what) = match transport(other)? == own_transport {
            true if section(other) != section(listener) => return None,
            true => ("HostnameConflict", "the same hostname"),
            false => ("ProtocolConflict", "another protocol"),
        };
        let message = format!("Listener {:?} has this port with {what}. Change one of the two.", other.name);
        Some(ConditionState::ok_because(reason, message))
    })
}

/// The listener that decides the transport of one of a Gateway's ports.
pub(super) fn first_on_port<'s>(view: &View<'s>, gateway: &'s Gateway, port: u16) -> Option<&'s Listener> {
    let is_on_port = |listener: &&Listener| listener.port == port && transport(listener).is_some();
    // The ListenerSets are read only if they must be, since a change to any of them then recompiles the caller.
    gateway.spec.listeners.iter().find(is_on_port).or_else(|| {
        let parents = Parent::by_index(view, gateway, Index::ListenerSetsByPort(port));
        with_listeners(parents).map(|(_, listener)| listener).find(is_on_port)
    })
}

/// `None` for a protocol that is not served.
pub(super) fn transport(listener: &Listener) -> Option<Transport> {
    match listener.protocol.as_str() {
        "HTTP" => Some(Transport::Http),
        "HTTPS" | "TLS" => Some(Transport::Tls),
        "TCP" => Some(Transport::Tcp),
        _ => None,
    }
}

/// How its connections are forwarded, unless they speak HTTP.
pub(super) fn tcp_mode(listener: &Listener) -> Option<TcpMode> {
    match (listener.protocol.as_str(), listener.tls.as_ref().and_then(|tls| tls.mode.as_deref())) {
        ("TCP", _) | ("TLS", Some("Passthrough")) => Some(TcpMode::Passthrough),
        ("TLS", _) => Some(TcpMode::Terminate),
        _ => None,
    }
}

/// Whether its clients do their TLS handshake with the app.
pub(super) fn passes_tls_through(listener: &Listener) -> bool {
    listener.protocol == "TLS" && tcp_mode(listener) == Some(TcpMode::Passthrough)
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
    possible_kinds(listener).iter().copied().filter(is_asked).collect()
}

/// Fails if `allowedRoutes` names a kind of route that the listener cannot serve.
pub(super) fn check_kinds(listener: &Listener) -> Result<(), ConditionState> {
    if listener.allowed_routes.kinds.len() <= kinds(listener).len() {
        return Ok(());
    }
    let names = Vec::from_iter(possible_kinds(listener).iter().map(|kind| kind.name()));
    let served = if names.is_empty() { "no route".into() } else { names.join(" and ") };
    let message = format!("A listener for {:?} serves {served}. Remove the other kinds.", listener.protocol);
    Err(ConditionState::failed("InvalidRouteKinds", message))
}

/// The Secret of each of the listener's `certificateRefs`, or the reason why that reference is not allowed.
pub(super) fn certificates(
    view: &View,
    parent: Parent,
    listener: &Listener,
) -> Vec<Result<Source, ConditionState>> {
    let namespace = parent.key().namespace;
    let named =
        listener.tls.iter().filter(|_| terminates_tls(listener)).flat_map(|tls| &tls.certificate_refs);
    named
        .map(|reference| permitted_secret(view, parent.kind(), &namespace, reference, invalid_certificate))
        .collect()
}

/// Fails if a certificate of the listener is missing, not permitted or invalid. The error is Unknown while a Secret is
/// still being fetched.
pub(super) fn check_certificates(
    view: &View,
    parent: Parent,
    listener: &Listener,
) -> Result<(), ConditionState> {
    let sources = certificates(view, parent, listener);
    if sources.is_empty() && terminates_tls(listener) {
        let message =
            format!("{} needs a certificate. Name a Secret under tls.certificateRefs.", listener.protocol);
        return Err(invalid_certificate(message));
    }
    // `count` reads every Secret, where `any` would stop at the first, so the back end fetches them all at once.
    let unfetched = sources.iter().flatten().filter(|source| view.secret_data(source).is_none()).count();
    for source in sources {
        if let Some(why) = access::certificate_fault(view, &source?) {
            return Err(invalid_certificate(why));
        }
    }
    if unfetched > 0 { Err(ConditionState::default()) } else { Ok(()) }
}

fn with_listeners<'s>(parents: Vec<Parent<'s>>) -> impl Iterator<Item = (Parent<'s>, &'s Listener)> {
    parents.into_iter().flat_map(|parent| parent.listeners().iter().map(move |listener| (parent, listener)))
}

fn terminates_tls(listener: &Listener) -> bool {
    transport(listener) == Some(Transport::Tls) && !passes_tls_through(listener)
}

fn possible_kinds(listener: &Listener) -> &'static [Kind] {
    match listener.protocol.as_str() {
        "HTTP" | "HTTPS" => &[Kind::HttpRoute, Kind::GrpcRoute],
        "TLS" => &[Kind::TlsRoute],
        "TCP" => &[Kind::TcpRoute],
        _ => &[],
    }
}

fn invalid_certificate(message: String) -> ConditionState {
    ConditionState::failed("InvalidCertificateRef", message)
}
