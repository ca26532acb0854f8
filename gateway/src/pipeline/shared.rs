//! What the requests of one worker share.

use std::sync::Arc;

use crate::router::LiveConfig;
use crate::telemetry::{LogThrottle, Metrics};
use crate::upstream::ConnectionPool;

pub(crate) struct Pipeline {
    pub(super) config: Arc<LiveConfig>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) upstream_error_log: Arc<LogThrottle>,
    pub(super) connection_pool: ConnectionPool,
}

impl Pipeline {
    pub(crate) fn new(config: Arc<LiveConfig>, metrics: Arc<Metrics>) -> Self {
        Self {
            config,
            metrics,
            upstream_error_log: Arc::default(),
            connection_pool: ConnectionPool::default(),
        }
    }

    /// The same with a connection pool of its own, so that workers do not contend for one.
    pub(crate) fn for_worker(&self) -> Self {
        Self {
            config: self.config.clone(),
            metrics: self.metrics.clone(),
            upstream_error_log: self.upstream_error_log.clone(),
            connection_pool: self.connection_pool.sibling(),
        }
    }
}
