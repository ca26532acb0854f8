//! The indexes by which Ingresses find each other.
//!
//! Each index is as narrow as the question that it answers. A change to one Ingress thus recompiles only those that
//! it affects, however many share its host.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::networking::v1::{HTTPIngressPath, IngressTLS};
use tidegate_api::nginx::Policy;
use tidegate_api::{Ingress, Key, Kind};

use super::host_policy;
use super::spec::{ANY_HOST, backends, host_of, hosts, routed_hosts, rules, tls};
use crate::engine::Index;
use crate::routing::claims;
use crate::routing::nginx_access::own_key;

pub(super) type PathsByHost<'i> = BTreeMap<&'i str, Vec<&'i HTTPIngressPath>>;

/// The hosts that an Ingress lists under `tls`.
pub(super) struct TlsHosts<'i> {
    names: BTreeSet<&'i str>,
    /// Set if a `tls` entry lists no hosts, which makes it apply to all of the Ingress's hosts.
    covers_all: bool,
}

pub(crate) fn indexes(ingress: &Ingress) -> Vec<Index> {
    let namespace = Key::from_meta(&ingress.metadata).namespace;
    let (policy, tls_hosts) = (Policy::from_meta(&ingress.metadata), TlsHosts::from_ingress(ingress));
    let (is_canary, mut indexes) = (policy.canary.enabled, Vec::new());
    for service in backends(ingress).filter_map(|backend| backend.service.as_ref()) {
        let key = Key::new(&namespace, &service.name);
        if policy.uses_cluster_ip {
            indexes.push(Index::IngressesByClusterIpBackend(key.clone()));
        }
        indexes.push(Index::RoutesByBackend(Kind::Ingress, key));
    }
    if let Some(service) = &policy.default_backend {
        indexes.push(Index::RoutesByBackend(Kind::Ingress, own_key(&namespace, service)));
    }
    for host in routed_hosts(ingress).into_iter().filter(|_| !is_canary) {
        indexes.push(Index::IngressesByHost(Key::new(&namespace, host)));
        if host_policy::is_set_by(&policy) {
            indexes.push(Index::IngressesWithHostPolicy(Key::new(&namespace, host)));
        }
    }
    for host in hosts(ingress) {
        indexes.push(Index::IngressesByClaim(Key::new(&namespace, claims::name(&host))));
        if !is_canary && tls_hosts.covers(&host) {
            indexes.push(Index::IngressesByTlsHost(Key::new(&namespace, host)));
        }
    }
    for (host, paths) in paths_by_host(ingress) {
        let index = if is_canary { Index::CanariesByPath } else { Index::IngressesByPath };
        indexes.extend(paths.into_iter().map(|path| index(path_key(&namespace, host, path))));
    }
    indexes
}

/// The index key of a path. A canary applies to the path of another Ingress that has the same key.
pub(super) fn path_key(namespace: &str, host: &str, path: &HTTPIngressPath) -> Key {
    typed_path_key(namespace, host, &path.path_type, path.path.as_deref().unwrap_or_default())
}

pub(super) fn typed_path_key(namespace: &str, host: &str, path_type: &str, path: &str) -> Key {
    Key::new(namespace, format!("{host} {path_type} {path}"))
}

pub(super) fn paths_by_host(ingress: &Ingress) -> PathsByHost<'_> {
    let mut by_host = PathsByHost::new();
    for rule in rules(ingress) {
        by_host.entry(host_of(rule)).or_default().extend(rule.http.iter().flat_map(|http| &http.paths));
    }
    by_host
}

impl<'i> TlsHosts<'i> {
    pub fn from_ingress(ingress: &'i Ingress) -> Self {
        Self::new(tls(ingress).collect())
    }

    /// Only those for which it names a Secret.
    pub fn with_secrets(ingress: &'i Ingress) -> Self {
        Self::new(
            tls(ingress)
                .filter(|entry| entry.secret_name.as_ref().is_some_and(|name| !name.is_empty()))
                .collect(),
        )
    }

    fn new(entries: Vec<&'i IngressTLS>) -> Self {
        Self {
            names: entries
                .iter()
                .flat_map(|entry| entry.hosts.iter().flatten())
                .map(String::as_str)
                .collect(),
            covers_all: entries.iter().any(|entry| entry.hosts.is_none()),
        }
    }

    pub fn covers(&self, host: &str) -> bool {
        let wildcard = host.find('.').map(|dot| format!("*{}", &host[dot..]));
        self.covers_all && host != ANY_HOST
            || self.names.contains(host)
            || wildcard.is_some_and(|wildcard| self.names.contains(wildcard.as_str()))
    }
}
