//! The hosts of Ingresses that get a certificate from ACME.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidegate_api::{Ingress, Key};

use super::index::TlsHosts;
use super::spec::{hosts, routed_hosts, served_hosts};
use crate::engine::View;
use crate::routing::{acme, claims};

/// For each of a namespace's Ingresses, the hosts that it serves and that none of them names a Secret for.
pub(crate) fn acme_hosts(view: &View, ingresses: &[&Arc<Ingress>]) -> Vec<Vec<String>> {
    let mut provided = BTreeSet::new();
    for ingress in ingresses {
        let (secrets, policy) = (TlsHosts::with_secrets(ingress), view.policy(&ingress.metadata));
        // The Secret of an Ingress's host is offered for its aliases too.
        if routed_hosts(ingress).iter().any(|host| secrets.covers(host)) {
            provided.extend(policy.aliases.iter().cloned());
        }
        provided.extend(hosts(ingress).into_iter().filter(|host| secrets.covers(host)));
    }
    let is_wanted = |ingress: &Ingress, host: &str| {
        let namespace = Key::from_meta(&ingress.metadata).namespace;
        !provided.contains(host)
            && acme::is_wanted(view, &ingress.metadata, host)
            && claims::acquire_for_ingress(view, &namespace, host, &mut Vec::new()).is_ok()
    };
    let of = |ingress: &Ingress| {
        let policy = view.policy(&ingress.metadata);
        if policy.canary.enabled || policy.ssl_passthrough {
            return Vec::new();
        }
        served_hosts(ingress, &policy).into_iter().filter(|host| is_wanted(ingress, host)).collect()
    };
    ingresses.iter().map(|ingress| of(ingress)).collect()
}
