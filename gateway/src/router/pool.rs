//! A pool as rules see it: a handle that outlives the updates to the pool.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use tidegate_activator::{Activator, Gate};
use tidegate_proto::{Pool, PoolId};

use crate::telemetry::metrics::PoolMetrics;

pub(crate) struct Backend {
    pub(crate) gate: Arc<Gate>,
    /// `None` while the scaler has no such pool.
    pub(crate) metrics: ArcSwapOption<PoolMetrics>,
}

impl Backend {
    pub(crate) fn new(activator: &Arc<Activator>, id: PoolId) -> Arc<Self> {
        Arc::new(Self { gate: Gate::new(activator, id), metrics: ArcSwapOption::empty() })
    }

    pub(crate) fn configure(&self, pool: Option<&Pool>) {
        let labels = pool.map(|pool| &pool.labels);
        if self.metrics.load().as_ref().map(|metrics| &metrics.labels) != labels {
            self.metrics.store(labels.map(|labels| Arc::new(PoolMetrics::new(labels.clone()))));
        }
        self.gate.configure(pool);
    }
}
