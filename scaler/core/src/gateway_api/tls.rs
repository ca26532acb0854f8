//! A Gateway's `spec.tls`: the certificates that it asks of clients, and the one that it shows to back ends.
//!
//! An error is the `ResolvedRefs` condition to report. It is Unknown while a ConfigMap or Secret is still being fetched.

use tidegate_api::gateway::{FrontendValidation, Gateway, Listener, ObjectRef};
use tidegate_api::{Key, Kind, Source};
use tidegate_proto::{ClientValidation, SharedText};

use super::reference_grants::{check_reference, permitted_secret};
use crate::engine::View;
use crate::object::conditions::ConditionState;

const INSECURE_FALLBACK: &str = "AllowInsecureFallback";

/// What the Gateway asks of an HTTPS listener's clients, and why some of the authorities are missing from that.
pub(super) fn client_validation(
    view: &View,
    gateway: &Gateway,
    listener: &Listener,
) -> Option<(ClientValidation, Result<(), ConditionState>)> {
    let tls = gateway.spec.parsed_tls().ok().filter(|_| listener.protocol == "HTTPS")?;
    let wanted = tls.frontend.validation(listener.port)?;
    let (mut validation, mut resolved) = (ClientValidation::default(), Ok(()));
    for reference in &wanted.ca_certificate_refs {
        let source = authority_source(view, gateway, reference);
        match source.and_then(|source| authorities(view, &source)) {
            Ok(bundle) => validation.authorities.push(bundle),
            Err(fault) => resolved = resolved.and(Err(fault)),
        }
    }
    if wanted.ca_certificate_refs.is_empty() {
        resolved = Err(no_authority());
    }
    // A listener with no valid authority is not accepted, and must then let nobody in.
    validation.is_optional = is_insecure(wanted) && !validation.authorities.is_empty();
    Some((validation, resolved))
}

/// Whether some port lets in clients without a valid certificate, although it asks for one.
pub(super) fn has_insecure_fallback(gateway: &Gateway) -> bool {
    let frontend = gateway.spec.parsed_tls().unwrap_or_default().frontend;
    let configs = frontend.per_port.iter().map(|config| &config.tls).chain([&frontend.default]);
    configs.flat_map(|config| &config.validation).any(is_insecure)
}

/// The chain and the key with which the Gateway identifies itself to back ends, if it names any.
pub(super) fn client_certificate(
    view: &View,
    gateway: &Gateway,
) -> Option<Result<SharedText, ConditionState>> {
    let reference = gateway.spec.parsed_tls().ok()?.backend.client_certificate_ref?;
    let namespace = Key::from_meta(&gateway.metadata).namespace;
    let invalid = |message| ConditionState::failed("InvalidClientCertificateRef", message);
    Some(permitted_secret(view, Kind::Gateway, &namespace, &reference, invalid).and_then(|source| {
        let data = view.secret_data(&source).ok_or_else(ConditionState::default)?;
        data.shared_certificate(&source).map_err(|why| invalid(format!("{source} {why}.")))
    }))
}

/// The ConfigMap or Secret that a reference to authorities names. Any other kind fails with `reason`.
pub(super) fn source_of(reference: &ObjectRef, key: Key, reason: &str) -> Result<Source, ConditionState> {
    match reference.group_and_kind("", "ConfigMap") {
        ("", "ConfigMap") => Ok(Source::ConfigMap(key)),
        ("", "Secret") => Ok(Source::Secret(key)),
        (_, kind) => {
            Err(ConditionState::failed(reason, format!("A {kind} holds no authority. Name a ConfigMap.")))
        }
    }
}

pub(super) fn authorities(view: &View, source: &Source) -> Result<SharedText, ConditionState> {
    let data = view.secret_data(source).ok_or_else(ConditionState::default)?;
    data.shared_authorities(source).map_err(|why| invalid_authority(format!("{source} {why}.")))
}

pub(super) fn no_authority() -> ConditionState {
    invalid_authority("It names no authority. Add caCertificateRefs.".into())
}

fn authority_source(view: &View, gateway: &Gateway, reference: &ObjectRef) -> Result<Source, ConditionState> {
    let namespace = Key::from_meta(&gateway.metadata).namespace;
    let key = reference.key(&namespace);
    let source = source_of(reference, key.clone(), "InvalidCACertificateKind")?;
    check_reference(view, Kind::Gateway, &namespace, reference.group_and_kind("", "ConfigMap"), &key)?;
    Ok(source)
}

fn is_insecure(validation: &FrontendValidation) -> bool {
    validation.mode.as_deref() == Some(INSECURE_FALLBACK)
}

fn invalid_authority(message: String) -> ConditionState {
    ConditionState::failed("InvalidCACertificateRef", message)
}
