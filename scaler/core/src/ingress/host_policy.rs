//! The annotations that ingress-nginx applies to a whole host: `server-snippet`, `server-alias` and `auth-tls-*`.
//!
//! Each comes from the Ingress itself or, failing that, from the oldest in its namespace that has it for the host.

use std::rc::Rc;

use tidegate_api::nginx::{Access, Policy, Snippet};
use tidegate_api::{Ingress, Key};

use super::class::{self, is_ours};
use super::spec::{host_of, rules};
use crate::engine::{Index, View};
use crate::object::metadata::age_order;
use crate::routing::claims;

pub(super) struct HostPolicy {
    /// The policies of the host's Ingresses, in order of precedence.
    policies: Vec<Rc<Policy>>,
    /// The further names under which the host is served.
    pub aliases: Vec<String>,
}

/// Whether a policy has any such annotation.
pub(super) fn is_set_by(policy: &Policy) -> bool {
    policy.server_snippet.is_some()
        || !policy.aliases.is_empty()
        || policy.access.client_certificate.secret.is_some()
}

impl HostPolicy {
    pub fn new(view: &View, ingress: &Ingress, host: &str) -> Self {
        let own = Key::from_meta(&ingress.metadata);
        let mut all =
            view.by_index::<Ingress>(Index::IngressesWithHostPolicy(Key::new(&own.namespace, host)));
        all.retain(|other| is_ours(view, other));
        all.sort_by_key(|other| (other.metadata.name != ingress.metadata.name, age_order(&other.metadata)));

        // As in nginx, an alias stands for its Ingress's first host, and gives way to a host that has rules of its own.
        let of_host = all.iter().filter(|other| rules(other).next().map(host_of) == Some(host));
        let mut aliases: Vec<_> =
            of_host.flat_map(|other| view.policy(&other.metadata).aliases.clone()).collect();
        aliases.retain(|alias| {
            !class::any(view, Index::IngressesByHost(Key::new(&own.namespace, alias)))
                && claims::acquire_for_ingress(view, &own.namespace, alias, &mut Vec::new()).is_ok()
        });
        aliases.sort();
        aliases.dedup();
        Self { policies: all.iter().map(|other| view.policy(&other.metadata)).collect(), aliases }
    }

    pub fn snippet(&self) -> Option<&Snippet> {
        self.policies.iter().find_map(|policy| policy.server_snippet.as_ref())
    }

    /// `own` with what it inherits. `None` if the Ingress that asks for client certificates is blocked, since what it
    /// asks for is then not known.
    pub fn complete(&self, own: &Access) -> Option<Access> {
        let mut access = own.clone();
        if let Some(policy) =
            self.policies.iter().find(|policy| policy.access.client_certificate.secret.is_some())
        {
            access.client_certificate =
                (!policy.is_blocked()).then(|| policy.access.client_certificate.clone())?;
        }
        // In nginx, a block inherits `allow` and `deny` only if it has neither.
        if access.sources == Default::default() && access.source_rules.is_empty() {
            access.source_rules =
                self.snippet().map(|snippet| snippet.source_rules.clone()).unwrap_or_default();
        }
        Some(access)
    }
}
