//! The routes and pools that the scaler has sent, and the tables that are made from them.
//!
//! An update costs in proportion to what it names, and leaves the rest as it is, counters included.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use tidegate_activator::Activator;
use tidegate_proto::{LazyPattern, Listener, OwnPort, Pool, PoolId, PoolState, RouteId, Update, VirtualHost};

use crate::router::pool::Backend;
use crate::router::table::{self, Builder, Resources, Rule, Table};

type HostKey = (Listener, Arc<str>);

pub(crate) struct ConfigStore {
    activator: Arc<Activator>,
    routes: HashMap<RouteId, Vec<Site>>,
    /// The ports of the routes that open any.
    ports: BTreeMap<RouteId, Vec<OwnPort>>,
    /// The sites that name each host, by their route and their place in it.
    owners: HashMap<HostKey, BTreeSet<(RouteId, usize)>>,
    resources: Resources,
    backends: HashMap<PoolId, Arc<Backend>>,
    /// How many rules give each pool weight, where any does.
    uses: HashMap<PoolId, usize>,
    /// Backends without a pool, kept while a rule or a request still holds them.
    vacant: HashSet<PoolId>,
}

/// A compiled [`VirtualHost`].
struct Site {
    hosts: Vec<HostKey>,
    rules: Vec<Arc<Rule>>,
    created: i64,
}

impl Site {
    /// The pools to which its rules send requests.
    fn weighted(&self) -> impl Iterator<Item = (&PoolId, &Arc<Backend>)> {
        self.rules.iter().flat_map(|rule| rule.weighted())
    }
}

impl ConfigStore {
    pub(crate) fn new(activator: Arc<Activator>) -> Self {
        Self {
            activator,
            routes: HashMap::new(),
            ports: BTreeMap::new(),
            owners: HashMap::new(),
            resources: Resources::default(),
            backends: HashMap::new(),
            uses: HashMap::new(),
            vacant: HashSet::new(),
        }
    }

    pub(crate) fn route_count(&self) -> usize {
        self.routes.len()
    }

    pub(crate) fn backends(&self) -> Vec<Arc<Backend>> {
        self.backends.values().cloned().collect()
    }

    pub(crate) fn take_new_patterns(&mut self) -> Vec<Arc<LazyPattern>> {
        std::mem::take(&mut self.resources.new_patterns)
    }

    /// Pools come before the routes that lead to them, and go after.
    pub(crate) fn apply(&mut self, update: Update, published: &ArcSwap<Table>) {
        let Update { complete, mut routes, mut pools, .. } = update;
        if complete {
            self.routes
                .keys()
                .chain(self.ports.keys())
                .for_each(|id| _ = routes.entry(id.clone()).or_default());
            self.backends.keys().for_each(|id| _ = pools.entry(id.clone()).or_default());
        }

        // A stop comes after too, so that held requests move to the rule that has the owner's page.
        let is_stopped = |pool: &Pool| matches!(pool.state, PoolState::Stopped(_));
        let (stopped, serving): (Vec<_>, Vec<_>) = pools
            .iter()
            .filter(|(_, pool)| pool.is_some())
            .partition(|(_, pool)| pool.iter().any(is_stopped));
        for (id, pool) in serving {
            self.backend(id).configure(pool.as_ref());
            self.vacant.remove(id);
        }

        let (mut touched, mut retired, mut ports_changed) = (HashSet::new(), Vec::new(), false);
        for (id, route) in routes {
            let (old, route) = (self.withdraw(&id), route.unwrap_or_default());
            ports_changed |= self.ports.remove(&id).unwrap_or_default() != route.ports;
            if !route.ports.is_empty() {
                self.ports.insert(id.clone(), route.ports);
            }
            let new = self.compile(&id, route.hosts, route.created, &old);
            touched.extend(old.iter().chain(&new).flat_map(|site| site.hosts.iter().cloned()));
            self.add(id, new);
            retired.extend(old);
        }
        if !touched.is_empty() || ports_changed {
            let mut table = Table::clone(&published.load());
            if ports_changed {
                table.ports =
                    Arc::new(self.ports.values().flatten().map(|port| (port.number, port.clone())).collect());
            }
            for host in touched {
                let rules = self.rules_of(&host);
                table.set(host.0, host.1, rules);
            }
            published.store(Arc::new(table));
        }

        retired.into_iter().for_each(|site| self.retire(&site));
        for (id, pool) in stopped {
            self.backend(id).configure(pool.as_ref());
            self.vacant.remove(id);
        }
        for (id, _) in pools.into_iter().filter(|(_, pool)| pool.is_none()) {
            self.backend(&id).configure(None);
            self.vacant.insert(id);
        }
        let backends = &mut self.backends;
        self.vacant.retain(|id| {
            let unused = backends.get(id).is_none_or(|backend| Arc::strong_count(backend) == 1);
            if unused {
                backends.remove(id);
            }
            !unused
        });
    }

    fn backend(&mut self, id: &PoolId) -> Arc<Backend> {
        let backend = self.backends.entry(id.clone()).or_insert_with(|| {
            self.vacant.insert(id.clone());
            Backend::new(&self.activator, id.clone())
        });
        backend.clone()
    }

    fn withdraw(&mut self, id: &RouteId) -> Vec<Site> {
        let sites = self.routes.remove(id).unwrap_or_default();
        for (host, at) in hosts_of(&sites) {
            let owner = (id.clone(), at);
            if self.owners.get_mut(host).is_some_and(|owners| owners.remove(&owner) && owners.is_empty()) {
                self.owners.remove(host);
            }
        }
        sites
    }

    fn add(&mut self, id: RouteId, sites: Vec<Site>) {
        for (host, at) in hosts_of(&sites) {
            self.owners.entry(host.clone()).or_default().insert((id.clone(), at));
        }
        for (pool, backend) in sites.iter().flat_map(Site::weighted) {
            *self.uses.entry(pool.clone()).or_default() += 1;
            backend.gate.set_routed(true);
        }
        if !sites.is_empty() {
            self.routes.insert(id, sites);
        }
    }

    /// Sends the requests held by pools that have lost their last rule back to the table.
    fn retire(&mut self, site: &Site) {
        for (pool, backend) in site.weighted() {
            let Some(uses) = self.uses.get_mut(pool) else { continue };
            *uses -= 1;
            if *uses == 0 {
                self.uses.remove(pool);
                backend.gate.set_routed(false);
            }
        }
    }

    /// A rule that the same host had before is kept, with its plugins' state.
    fn compile(&mut self, route: &RouteId, hosts: Vec<VirtualHost>, created: i64, old: &[Site]) -> Vec<Site> {
        let mut known = HashMap::new();
        for site in old {
            known.extend(site.rules.iter().map(|rule| ((site.hosts.first(), &rule.source), rule)));
        }
        let mut resources = std::mem::take(&mut self.resources);
        let mut builder = Builder { route, resources: &mut resources, backend: &mut |id| self.backend(id) };
        let mut sites = Vec::new();
        for host in hosts {
            let hosts: Vec<HostKey> =
                host.names.iter().map(|name| (host.listener, table::key(name).into())).collect();
            let rules = host.rules.into_iter().map(|source| match known.get(&(hosts.first(), &source)) {
                Some(&rule) => rule.clone(),
                None => builder.rule(source),
            });
            sites.push(Site { rules: rules.collect(), hosts, created });
        }
        self.resources = resources;
        sites
    }

    /// In the order that breaks ties: by age, by route id, then as written.
    fn rules_of(&self, host: &HostKey) -> Vec<Arc<Rule>> {
        let owners = self.owners.get(host).into_iter().flatten();
        let mut sites: Vec<_> = owners.filter_map(|(id, at)| self.routes.get(id)?.get(*at)).collect();
        sites.sort_by_key(|site| site.created);
        sites.into_iter().flat_map(|site| site.rules.iter().cloned()).collect()
    }
}

/// Each host of these sites, with the index of its site.
fn hosts_of(sites: &[Site]) -> impl Iterator<Item = (&HostKey, usize)> {
    sites.iter().enumerate().flat_map(|(at, site)| site.hosts.iter().map(move |host| (host, at)))
}
