//! Translates one namespace's need for certificates: it answers the CA's challenges on its hosts, and offers the
//! certificates that have been issued.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use tidegate_api::{DomainMapping, Ingress, Kind, Object, Source};
use tidegate_proto::{Listener, Match, PathMatch, Route, Rule, VirtualHost};

use super::translator::Translator;
use crate::engine::{Index, Stored, View};
use crate::ingress;
use crate::knative::certificates::{mapping_hosts, route_hosts};
use crate::model::Event;
use crate::object::metadata::age_order;
use crate::routing::{access, acme, builtin};

impl Translator {
    pub fn translate_acme(&mut self, view: &View, namespace: &str) {
        let limit = view.settings().acme.max_hosts_per_namespace as usize;
        let mut hosts = BTreeSet::new();
        for (owner, wanted) in wanted_by_object(view, namespace) {
            for host in wanted {
                if hosts.len() >= limit && !hosts.contains(&host) {
                    let message = format!(
                        "No certificate is ordered for {host}, since this namespace has {limit} already. Give it a \
                         Secret, or ask for the setting acme-max-hosts-per-namespace to be raised."
                    );
                    self.warnings.push(Event::warning(owner.clone(), "TooManyCertificates", message));
                    continue;
                }
                // The other kinds have a condition for this.
                if let Some(failure) = acme::failure(view, &host).filter(|_| owner.kind() == Kind::Ingress) {
                    self.warnings.push(Event::warning(owner.clone(), &failure.reason, failure.message));
                }
                hosts.insert(host);
            }
        }
        self.put_route(acme::route_id(namespace), route(view, &hosts));
        if hosts.is_empty() {
            if self.acme_hosts.contains_key(namespace) {
                Arc::make_mut(&mut self.acme_hosts).remove(namespace);
            }
        } else if self.acme_hosts.get(namespace) != Some(&hosts) {
            Arc::make_mut(&mut self.acme_hosts).insert(namespace.into(), hosts);
        }
    }
}

/// The oldest object comes first, so a new one cannot push its hosts past the limit.
fn wanted_by_object(view: &View, namespace: &str) -> Vec<(Object, Vec<String>)> {
    if view.settings().acme.directory.is_none() {
        return Vec::new();
    }
    let mut wanted: Vec<(Object, _)> = Vec::new();
    for route in in_namespace::<tidegate_api::Route>(view, namespace) {
        wanted.push((route.clone().into(), route_hosts(view, route)));
    }
    for mapping in in_namespace::<DomainMapping>(view, namespace) {
        wanted.push((mapping.clone().into(), mapping_hosts(view, mapping)));
    }
    let mut ingresses = in_namespace::<Ingress>(view, namespace);
    ingresses.retain(|object| ingress::is_ours(view, object));
    wanted.extend(
        ingresses.iter().map(|&object| object.clone().into()).zip(ingress::acme_hosts(view, &ingresses)),
    );
    wanted.sort_by_cached_key(|(owner, _)| age_order(owner.meta()));
    wanted
}

fn in_namespace<'s, T: Stored>(view: &View<'s>, namespace: &str) -> Vec<&'s Arc<T>> {
    view.by_index(Index::ByNamespace(T::KIND, namespace.into()))
}

fn route(view: &View, hosts: &BTreeSet<String>) -> Option<Route> {
    if hosts.is_empty() {
        return None;
    }
    let mut route = Route::default();
    for host in hosts {
        // With no names it serves those that it is valid for, and yields to a Secret that is given for the host.
        access::offer_certificate(view, &mut route, &acme::source(host), Listener::Public, Vec::new());
    }
    let account = view.secret_data(&Source::Acme(tidegate_api::acme::ACCOUNT.into()));
    if let Some(Ok(thumbprint)) = account.map(|account| account.entry(tidegate_api::acme::THUMBPRINT)) {
        // Only an exact path outranks this, such as the one that cert-manager makes for a challenge of its own. The
        // rule has no other filters, so neither a login nor a redirect stands in the CA's way, and no app is woken.
        let path = Some(PathMatch::StartAnyCase(access::ACME_CHALLENGES.into(), usize::MAX - 1));
        let answer = builtin::filter(view, "acme-challenge", json!({"thumbprint": thumbprint}));
        let rule = Rule { when: Match { path, ..Match::default() }, ..Rule::answering(answer) };
        let names = hosts.iter().cloned().collect();
        route.hosts.push(VirtualHost { listener: Listener::Public, names, rules: vec![rule] });
    }
    Some(route)
}
