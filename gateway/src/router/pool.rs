//! Pools as rules refer to them: handles that stay the same while a pool's instances come and go.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use prometheus::proto::MetricFamily;
use tidegate_activator::{Activator, Gate};
use tidegate_plugin::{Admission, Refusal};
use tidegate_proto::{EndpointId, Pool, PoolId};

use crate::telemetry::PoolMetrics;

pub(crate) struct PoolHandle {
    gate: Arc<Gate>,
    /// `None` while the scaler has no such pool.
    pub(crate) metrics: ArcSwapOption<PoolMetrics>,
    /// `None` while it has none, which saves memory for sleeping apps.
    instances: ArcSwapOption<Instances>,
}

/// What the access log and the listing of routes say about a pool's instances.
struct Instances {
    names: HashMap<EndpointId, Arc<str>>,
    ready: u32,
    starting: u32,
}

impl PoolHandle {
    fn new(activator: &Arc<Activator>, id: PoolId) -> Arc<Self> {
        Arc::new(Self {
            gate: Gate::new(activator, id),
            metrics: ArcSwapOption::empty(),
            instances: ArcSwapOption::empty(),
        })
    }

    pub(crate) fn admission(&self) -> &dyn Admission {
        &*self.gate
    }

    pub(crate) fn refusal(&self, passive: bool) -> Option<Refusal> {
        self.gate.refusal(passive)
    }

    pub(crate) fn ejected(&self) -> u32 {
        self.gate.ejected()
    }

    pub(crate) fn instance_name(&self, id: &EndpointId) -> Option<Arc<str>> {
        self.instances.load().as_ref()?.names.get(id).cloned()
    }

    /// How many instances take requests, and how many are starting.
    pub(crate) fn instance_counts(&self) -> (u32, u32) {
        self.instances.load().as_ref().map_or((0, 0), |instances| (instances.ready, instances.starting))
    }

    /// `None` means that the pool has been removed.
    fn configure(&self, pool: Option<&Pool>) {
        let labels = pool.map(|pool| &pool.labels);
        if self.metrics.load().as_ref().map(|metrics| &metrics.labels) != labels {
            self.metrics.store(labels.map(|labels| Arc::new(PoolMetrics::new(labels.clone()))));
        }
        let with_instances = pool.filter(|pool| !pool.endpoints.is_empty() || pool.starting > 0);
        self.instances.store(with_instances.map(|pool| Arc::new(Instances::new(pool))));
        self.gate.configure(pool);
    }

    pub(crate) fn collect_metrics(&self) -> Vec<MetricFamily> {
        let (held, running) = self.gate.occupancy();
        self.metrics.load().as_ref().map(|metrics| metrics.collect(held, running)).unwrap_or_default()
    }
}

impl Instances {
    fn new(Pool { endpoints, starting, .. }: &Pool) -> Self {
        let names =
            endpoints.iter().filter_map(|endpoint| Some((endpoint.id.clone(), endpoint.name.clone()?)));
        let ready = endpoints.iter().filter(|endpoint| !endpoint.draining).count() as u32;
        Self { names: names.collect(), ready, starting: *starting }
    }
}

/// The handles of all pools.
pub(super) struct PoolHandles {
    activator: Arc<Activator>,
    handles: HashMap<PoolId, Arc<PoolHandle>>,
    /// How many rules send requests to each pool, where any does.
    rule_counts: HashMap<PoolId, usize>,
    /// Handles for which the scaler has no pool. Each is kept while a rule or a request still holds it.
    unconfigured: HashSet<PoolId>,
}

impl PoolHandles {
    pub(super) fn new(activator: Arc<Activator>) -> Self {
        Self { activator, handles: HashMap::new(), rule_counts: HashMap::new(), unconfigured: HashSet::new() }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&PoolId, &Arc<PoolHandle>)> {
        self.handles.iter()
    }

    /// A rule may name a pool that the scaler has not sent yet.
    pub(super) fn get_or_create(&mut self, id: &PoolId) -> Arc<PoolHandle> {
        if let Some(handle) = self.handles.get(id) {
            return handle.clone();
        }
        let handle = PoolHandle::new(&self.activator, id.clone());
        self.handles.insert(id.clone(), handle.clone());
        self.unconfigured.insert(id.clone());
        handle
    }

    pub(super) fn configure(&mut self, id: &PoolId, pool: Option<&Pool>) {
        self.get_or_create(id).configure(pool);
        if pool.is_some() {
            self.unconfigured.remove(id);
        } else {
            self.unconfigured.insert(id.clone());
        }
    }

    pub(super) fn add_rule(&mut self, id: &PoolId) {
        *self.rule_counts.entry(id.clone()).or_default() += 1;
        self.get_or_create(id).gate.set_routed(true);
    }

    /// When a pool loses its last rule, the requests that it holds are routed again.
    pub(super) fn remove_rule(&mut self, id: &PoolId) {
        let Some(count) = self.rule_counts.get_mut(id) else { return };
        *count -= 1;
        if *count == 0 {
            self.rule_counts.remove(id);
            self.get_or_create(id).gate.set_routed(false);
        }
    }

    pub(super) fn drop_unused(&mut self) {
        let is_unused =
            |id: &PoolId| self.handles.get(id).is_none_or(|handle| Arc::strong_count(handle) == 1);
        for id in self.unconfigured.extract_if(is_unused).collect::<Vec<_>>() {
            self.handles.remove(&id);
        }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.handles.is_empty() && self.rule_counts.is_empty() && self.unconfigured.is_empty()
    }
}
