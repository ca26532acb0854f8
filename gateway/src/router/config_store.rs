//! Keeps the routes and pools that the scaler has sent, and publishes a new table for each update.
//!
//! An update costs in proportion to what it names. Everything else stays as it is, plugins' state and counters included.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use tidegate_activator::Activator;
use tidegate_plugin::{Plugin, PluginSpec, Services};
use tidegate_proto::{self as proto, Listener, OwnPort, Pool, PoolState, Route, RouteId, Update};

use super::builder::RuleBuilder;
use super::host_rules::HostRules;
use super::pool::{PoolHandle, PoolHandles};
use super::rule::{Rule, RuleOwner};
use super::table::Table;
use crate::host;
use crate::telemetry::RouteHost;

type HostKey = (Listener, Arc<str>);

pub(crate) struct ConfigStore {
    builder: RuleBuilder,
    /// The changed hosts that are yet to be indexed.
    unindexed: Vec<Weak<HostRules>>,
    routes: HashMap<RouteId, Vec<VirtualHost>>,
    /// The ports of the routes that open any.
    ports: BTreeMap<RouteId, Vec<OwnPort>>,
    /// Each host name with each virtual host that has it, by its route and its index in that.
    by_name: BTreeSet<(HostKey, RouteId, usize)>,
    pools: PoolHandles,
}

/// A [`proto::VirtualHost`] with its rules built.
struct VirtualHost {
    names: Vec<HostKey>,
    owner: Arc<RuleOwner>,
    rules: Box<[Arc<Rule>]>,
    /// When its route's object was created.
    created: i64,
}

impl ConfigStore {
    pub(crate) fn new(activator: Arc<Activator>, builder: RuleBuilder) -> Self {
        Self {
            builder,
            unindexed: Vec::new(),
            routes: HashMap::new(),
            ports: BTreeMap::new(),
            by_name: BTreeSet::new(),
            pools: PoolHandles::new(activator),
        }
    }

    pub(crate) fn route_count(&self) -> usize {
        self.routes.len()
    }

    /// The listener and the rules of each of a route's virtual hosts.
    pub(crate) fn virtual_hosts(&self, route: &RouteId) -> impl Iterator<Item = (Listener, &[Arc<Rule>])> {
        let hosts = self.routes.get(route).into_iter().flatten();
        hosts.filter_map(|host| Some((host.names.first()?.0, &*host.rules)))
    }

    pub(crate) fn pools(&self) -> Vec<Arc<PoolHandle>> {
        self.pools.all().map(|(_, pool)| pool.clone()).collect()
    }

    /// A job that compiles the new regular expressions and indexes the changed hosts, if there are any. Requests
    /// need not wait for it: one that comes first tries every rule, and compiles what it needs.
    pub(crate) fn take_background_job(&mut self) -> Option<impl FnOnce() + use<>> {
        let (patterns, hosts) =
            (std::mem::take(&mut self.builder.new_patterns), std::mem::take(&mut self.unindexed));
        (!patterns.is_empty() || !hosts.is_empty()).then_some(move || {
            for pattern in patterns {
                pattern.get();
            }
            // A later update may have replaced the host already.
            for rules in hosts.iter().filter_map(Weak::upgrade) {
                rules.build_index();
            }
        })
    }

    pub(crate) fn services(&self) -> &Services {
        &self.builder.services
    }

    /// Builds a plugin that a setting turns on for every route.
    pub(crate) fn build_gateway_plugin(&self, spec: &PluginSpec) -> Box<dyn Plugin> {
        let (Ok(plugin) | Err(plugin)) =
            self.builder.build_plugin(&RouteId::new("settings"), spec, BTreeMap::new());
        plugin
    }

    /// Requests run meanwhile, so the order matters. A pool is configured before any rule leads to it, and is removed
    /// only once none does. It is also stopped only then, so that its held requests first move to the rule that has
    /// the owner's stop page.
    pub(crate) fn apply(&mut self, update: Update, published: &ArcSwap<Table>) {
        let Update { complete, mut routes, mut pools, .. } = update;
        if complete {
            // Whatever a complete update does not name is removed.
            for id in self.routes.keys().chain(self.ports.keys()) {
                routes.entry(id.clone()).or_default();
            }
            for (id, _) in self.pools.all() {
                pools.entry(id.clone()).or_default();
            }
        }
        let is_stopped = |pool: &Pool| matches!(pool.state, PoolState::Stopped(_));
        let (closing, serving): (Vec<_>, Vec<_>) =
            pools.iter().partition(|(_, pool)| pool.as_ref().is_none_or(is_stopped));

        for (id, pool) in serving {
            self.pools.configure(id, pool.as_ref());
        }
        let replaced = self.replace_routes(routes, published);
        for id in replaced.iter().flat_map(|host| &host.rules).flat_map(|rule| rule.routed_pools()) {
            self.pools.remove_rule(id);
        }
        drop(replaced);
        for (id, pool) in closing {
            self.pools.configure(id, pool.as_ref());
        }
        self.pools.drop_unused();
    }

    /// Publishes a table with these routes, and returns the virtual hosts that they had before.
    fn replace_routes(
        &mut self,
        routes: BTreeMap<RouteId, Option<Route>>,
        published: &ArcSwap<Table>,
    ) -> Vec<VirtualHost> {
        let (mut changed_names, mut replaced, mut ports_changed) = (HashSet::new(), Vec::new(), false);
        for (id, route) in routes {
            let route = route.unwrap_or_default();
            ports_changed |= self.ports.remove(&id).unwrap_or_default() != route.ports;
            if !route.ports.is_empty() {
                self.ports.insert(id.clone(), route.ports);
            }
            let old = self.remove_route(&id);
            let new = self.build_hosts(&id, route.hosts, route.created, &old);
            changed_names.extend(old.iter().chain(&new).flat_map(|host| host.names.iter().cloned()));
            self.insert_route(id, new);
            replaced.extend(old);
        }
        if changed_names.is_empty() && !ports_changed {
            return replaced;
        }
        let mut table = Table::clone(&published.load());
        if ports_changed {
            table.ports =
                Arc::new(self.ports.values().flatten().map(|port| (port.number, port.clone())).collect());
        }
        for name in changed_names {
            let rules = self.rules_for(&name);
            let rules = (!rules.is_empty()).then(|| Arc::new(HostRules::new(rules)));
            self.unindexed.extend(rules.iter().filter(|rules| rules.needs_index()).map(Arc::downgrade));
            table.set(name.0, name.1, rules);
        }
        published.store(Arc::new(table));
        replaced
    }

    fn remove_route(&mut self, id: &RouteId) -> Vec<VirtualHost> {
        let hosts = self.routes.remove(id).unwrap_or_default();
        for (name, index) in indexed_names(&hosts) {
            self.by_name.remove(&(name.clone(), id.clone(), index));
        }
        hosts
    }

    fn insert_route(&mut self, id: RouteId, hosts: Vec<VirtualHost>) {
        for (name, index) in indexed_names(&hosts) {
            self.by_name.insert((name.clone(), id.clone(), index));
        }
        for pool in hosts.iter().flat_map(|host| &host.rules).flat_map(|rule| rule.routed_pools()) {
            self.pools.add_rule(pool);
        }
        if !hosts.is_empty() {
            self.routes.insert(id, hosts);
        }
    }

    /// A rule that the same hosts had before is kept, and with it its plugins' state. A host keeps its metrics.
    fn build_hosts(
        &mut self,
        route: &RouteId,
        hosts: Vec<proto::VirtualHost>,
        created: i64,
        old: &[VirtualHost],
    ) -> Vec<VirtualHost> {
        let (mut old_rules, mut route_hosts) = (HashMap::<_, HashMap<_, _>>::new(), HashMap::new());
        for host in old {
            old_rules
                .entry(&host.names)
                .or_default()
                .extend(host.rules.iter().map(|rule| (&rule.source, rule)));
            route_hosts.extend(host.owner.hosts.iter().map(|own| (own.name.to_string(), own.clone())));
        }
        let mut built = Vec::with_capacity(hosts.len());
        for host in hosts {
            let names: Vec<HostKey> =
                host.names.iter().map(|name| (host.listener, host::key(name).into())).collect();
            let own_hosts = host.names.into_iter().map(|name| {
                let new = |name: &String| Arc::new(RouteHost::new(route.clone(), name));
                route_hosts.entry(name).or_insert_with_key(new).clone()
            });
            let owner = Arc::new(RuleOwner { route: route.clone(), hosts: own_hosts.collect() });
            let kept = old_rules.get(&names);
            let rules = host.rules.into_iter().map(|source| match kept.and_then(|kept| kept.get(&source)) {
                Some(&rule) => rule.clone(),
                None => self.builder.build_rule(&owner, source, &mut self.pools),
            });
            built.push(VirtualHost { rules: rules.collect(), names, owner, created });
        }
        built
    }

    /// The rules of every route for one host name, in the order that breaks ties: by age, by route id, then as written.
    fn rules_for(&self, name: &HostKey) -> Vec<Arc<Rule>> {
        let entries =
            self.by_name.range((name.clone(), RouteId::new(""), 0)..).take_while(|(other, ..)| other == name);
        let mut hosts: Vec<_> =
            entries.filter_map(|(_, id, index)| self.routes.get(id)?.get(*index)).collect();
        hosts.sort_by_key(|host| host.created);
        hosts.into_iter().flat_map(|host| host.rules.iter().cloned()).collect()
    }
}

/// Each name of these virtual hosts, with the index of the one that has it.
fn indexed_names(hosts: &[VirtualHost]) -> impl Iterator<Item = (&HostKey, usize)> {
    hosts.iter().enumerate().flat_map(|(index, host)| host.names.iter().map(move |name| (name, index)))
}
