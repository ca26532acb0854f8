//! Which hosts get a certificate from ACME, and what has become of their orders.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Source, acme, keys, names};
use tidegate_proto::RouteId;

use crate::engine::View;
use crate::object::conditions::ConditionState;

/// Whether a certificate is to be ordered for this host of an object that has no Secret for it.
pub(crate) fn is_wanted(view: &View, owner: &ObjectMeta, host: &str) -> bool {
    let settings = view.settings();
    let is_disabled =
        |key: &&str| keys::annotation(owner, key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let mut provided = settings.tls.certificates.iter().chain(&settings.tls.default_certificate);
    settings.acme.directory.is_some()
        && !keys::DISABLE_AUTO_TLS.iter().any(is_disabled)
        && is_public_name(view, host)
        // A certificate that has not been read yet may cover the host, and an order cannot be taken back.
        && !provided.any(|source| view.secret_data(source).is_none_or(|data| data.covers(host)))
}

/// HTTP-01 proves neither a wildcard nor a name that only the cluster knows. A shared host has no one owner.
fn is_public_name(view: &View, host: &str) -> bool {
    let network = &view.settings().network;
    host.contains('.')
        && names::is_subdomain(&acme::record_name(host))
        && host.parse::<IpAddr>().is_err()
        && !host.ends_with(&format!(".svc.{}", network.cluster_domain))
        && !network.shared_hosts.iter().any(|shared| shared == host)
}

/// The route that has a namespace's certificates and answers its challenges.
pub(crate) fn route_id(namespace: &str) -> RouteId {
    RouteId::new(format!("acme/{namespace}"))
}

pub(crate) fn source(host: &str) -> Source {
    Source::Acme(acme::record_name(host))
}

pub(crate) fn has_certificate(view: &View, host: &str) -> bool {
    view.secret_data(&source(host)).is_some_and(|record| record.certificate().is_ok())
}

/// Why the host's last order failed, if it did.
pub(crate) fn failure(view: &View, host: &str) -> Option<ConditionState> {
    let why = view.secret_data(&source(host))?.entry(acme::ERROR).ok()?;
    Some(ConditionState::failed(
        "CertificateOrderFailed",
        format!("No certificate could be had for {host}: {why}"),
    ))
}
