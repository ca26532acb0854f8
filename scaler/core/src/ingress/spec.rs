//! Accessors for the hosts, rules and back ends in an Ingress's spec.

use std::collections::BTreeSet;

use k8s_openapi::api::networking::v1::{IngressBackend, IngressRule, IngressTLS};
use tidegate_api::Ingress;
use tidegate_api::nginx::Policy;

/// The host of a rule that names none.
pub(super) const ANY_HOST: &str = "*";

/// Every host that it has rules, a redirect, an alias or a certificate for.
pub(crate) fn hosts(ingress: &Ingress) -> BTreeSet<String> {
    let tls_hosts = tls(ingress).flat_map(|tls| tls.hosts.iter().flatten().cloned());
    served_hosts(ingress, &Policy::from_meta(&ingress.metadata)).into_iter().chain(tls_hosts).collect()
}

/// The hosts that it has rules, a redirect or an alias for.
pub(super) fn served_hosts(ingress: &Ingress, policy: &Policy) -> Vec<String> {
    let routed = routed_hosts(ingress);
    let counterparts = routed.iter().filter(|_| policy.www_redirect).filter_map(|host| www_counterpart(host));
    routed.iter().map(|&host| host.into()).chain(counterparts).chain(policy.aliases.iter().cloned()).collect()
}

pub(super) fn backends(ingress: &Ingress) -> impl Iterator<Item = &IngressBackend> {
    let paths = rules(ingress).flat_map(|rule| &rule.http).flat_map(|http| &http.paths);
    paths.map(|path| &path.backend).chain(default_backend(ingress))
}

/// The hosts that the Ingress has rules for. One that has only a default back end serves every host.
pub(super) fn routed_hosts(ingress: &Ingress) -> BTreeSet<&str> {
    let named: BTreeSet<_> = rules(ingress).map(host_of).collect();
    if named.is_empty() { [ANY_HOST].into() } else { named }
}

pub(super) fn host_of(rule: &IngressRule) -> &str {
    rule.host.as_deref().filter(|host| !host.is_empty()).unwrap_or(ANY_HOST)
}

/// The same host with, or without, `www.`.
pub(super) fn www_counterpart(host: &str) -> Option<String> {
    (!host.starts_with('*'))
        .then(|| host.strip_prefix("www.").map_or_else(|| format!("www.{host}"), String::from))
}

pub(super) fn rules(ingress: &Ingress) -> impl Iterator<Item = &IngressRule> {
    ingress.spec.iter().flat_map(|spec| spec.rules.iter().flatten())
}

pub(super) fn tls(ingress: &Ingress) -> impl Iterator<Item = &IngressTLS> {
    ingress.spec.iter().flat_map(|spec| spec.tls.iter().flatten())
}

pub(super) fn default_backend(ingress: &Ingress) -> Option<&IngressBackend> {
    ingress.spec.as_ref()?.default_backend.as_ref()
}
