//! The hosts of Routes and DomainMappings that get a certificate from ACME, and the conditions that report on them.

use tidegate_api::{DomainMapping, Key, Route};

use super::domain_mapping::DOMAIN_CLAIMED;
use crate::engine::View;
use crate::object::conditions::{ConditionState, HasStatus};
use crate::object::metadata::host_of;
use crate::routing::acme;

pub(crate) fn route_hosts(view: &View, route: &Route) -> Vec<String> {
    let tagged = route.status.iter().flat_map(|status| &status.traffic).map(|target| &target.url);
    let urls = route.status.iter().map(|status| &status.url).chain(tagged).flatten();
    urls.map(|url| host_of(url))
        .filter(|host| acme::is_wanted(view, &route.metadata, host))
        .map(String::from)
        .collect()
}

pub(crate) fn mapping_hosts(view: &View, mapping: &DomainMapping) -> Vec<String> {
    let host = Key::from_meta(&mapping.metadata).name;
    let is_wanted = mapping.spec.tls.is_none()
        && ConditionState::stored(mapping.common(), DOMAIN_CLAIMED).is_ok()
        && acme::is_wanted(view, &mapping.metadata, &host);
    Vec::from_iter(is_wanted.then_some(host))
}

/// `CertificateProvisioned` for an object with no Secret of its own. It is always true, because plain HTTP is served
/// meanwhile and an outage of the CA must not hold up a release.
pub(super) fn provisioned(view: &View, acme_hosts: &[String]) -> ConditionState {
    let tls = &view.settings().tls;
    let (reason, message) = if acme_hosts.iter().any(|host| !acme::has_certificate(view, host)) {
        ("CertificatePending", "It has no certificate from ACME yet.")
    } else if !acme_hosts.is_empty() {
        ("CertificateIssued", "It is served with a certificate from ACME.")
    } else if tls.default_certificate.is_some() || !tls.certificates.is_empty() {
        ("CertificateExternallyProvided", "It is served with the certificates in the settings.")
    } else {
        ("TLSNotEnabled", "It is served over plain HTTP.")
    };
    ConditionState::ok_because(reason, message)
}

/// `CertificateReady`, while an order is failing.
pub(super) fn failure(view: &View, acme_hosts: &[String]) -> Option<ConditionState> {
    acme_hosts.iter().find_map(|host| acme::failure(view, host))
}
