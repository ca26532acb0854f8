//! Answers the scaler's questions about the table. Nothing here wakes an app, counts a request or changes a plugin's state.

mod rules;
mod sample;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tidegate_proto::{HostListing, Inspection, InspectionResult, Listener, RouteId};

use self::sample::Sample;
use crate::host::covers;
use crate::listener::Certificates;
use crate::router::{ConfigStore, LiveConfig, Rule, Table};

pub(crate) struct Inspector<'a> {
    pub(crate) store: &'a ConfigStore,
    pub(crate) table: &'a Table,
    pub(crate) certificates: &'a Certificates,
    pub(crate) config: &'a LiveConfig,
}

/// A cache of each host's rules that never match, as pointers. Thousands of routes can share a host, and each would
/// otherwise search all of its rules again.
type ShadowedRules = BTreeMap<(Listener, String), HashSet<*const Rule>>;

impl Inspector<'_> {
    pub(crate) fn answer(&self, Inspection { id, routes, request, .. }: &Inspection) -> InspectionResult {
        let mut result = InspectionResult::default();
        result.id = *id;
        let mut wanted_host = None;
        match request.as_ref().map(Sample::parse) {
            None => {}
            Some(Ok(sample)) => {
                wanted_host = Some(sample.host.clone());
                match self.try_request(sample) {
                    Ok(matched) => result.matched = Some(matched),
                    Err(refusal) => result.refusal = Some(refusal),
                }
            }
            Some(Err(refusal)) => {
                result.refusal = Some(refusal);
                return result;
            }
        }
        let is_wanted = |name: &str| wanted_host.as_ref().is_none_or(|host| covers(name, host));
        let mut shadowed = ShadowedRules::new();
        for route in routes {
            let hosts = self.list_hosts(route, is_wanted, &mut shadowed);
            result.hosts.extend(hosts.into_iter().map(|host| (route.clone(), host)));
        }
        result
    }

    fn list_hosts(
        &self,
        route: &RouteId,
        is_wanted: impl Fn(&str) -> bool,
        shadowed: &mut ShadowedRules,
    ) -> Vec<HostListing> {
        fn names(rules: &[Arc<Rule>]) -> impl Iterator<Item = &str> {
            rules.iter().take(1).flat_map(|rule| &rule.owner.hosts).map(|host| &*host.name)
        }
        let virtual_hosts = || self.store.virtual_hosts(route);
        let on = |wanted| virtual_hosts().filter(move |(listener, _)| *listener == wanted);
        let public: HashSet<_> = on(Listener::Public).flat_map(|(_, rules)| names(rules)).collect();
        let mut listings = Vec::new();
        for (listener, rules) in virtual_hosts().filter(|(listener, _)| *listener != Listener::Subrequests) {
            let mut list = |name: &str| {
                let find_shadowed = || self.table.shadowed_rules(listener, name).map(Arc::as_ptr).collect();
                let shadowed = shadowed.entry((listener, name.into())).or_insert_with(find_shadowed);
                let mut listing = self.describe_host(listener, name);
                for rule in rules {
                    let mut listed = rules::list(self.config, rule);
                    listed.shadowed = shadowed.contains(&Arc::as_ptr(rule));
                    listing.rules.push(listed);
                }
                listing
            };
            if listener != Listener::Internal {
                listings.extend(names(rules).filter(|name| is_wanted(name)).map(list));
                continue;
            }
            // These are one name with more or less of the cluster's domain. Public names work inside too.
            let mut inside = Vec::from_iter(names(rules).filter(|name| !public.contains(name)));
            inside.sort_by_key(|name| name.len());
            if inside.iter().any(|name| is_wanted(name))
                && let Some(longest) = inside.pop()
            {
                let mut listing = list(longest);
                listing.aliases = inside.into_iter().map(String::from).collect();
                listings.push(listing);
            }
        }
        listings
    }

    /// A host without its rules.
    fn describe_host(&self, listener: Listener, name: &str) -> HostListing {
        let (mut listing, port) = (HostListing::default(), self.table.port(listener));
        listing.host = name.into();
        listing.port = port.map(|port| port.public);
        listing.cluster_local = listener.is_internal();
        listing.tcp = listener.is_tcp();
        let offered_on = match listener {
            Listener::Public => Some(listener),
            Listener::Own(number) | Listener::Tcp(number) => port
                .filter(|port| port.tls)
                .map(|port| if port.shared { Listener::Public } else { Listener::Own(number) }),
            _ => None,
        };
        listing.certificate = offered_on.and_then(|listener| self.certificates.describe(listener, name));
        listing
    }
}
