//! What the requests of one worker share.

use std::sync::Arc;

use tidegate_proto::{Listener, SharedText};
use tokio::sync::Semaphore;

use super::buffering::MAX_BUFFERED_BYTES_TOTAL;
use crate::router::LiveConfig;
use crate::telemetry::{LogThrottle, Metrics};
use crate::upstream::ConnectionPool;

pub(crate) struct Pipeline {
    pub(crate) config: Arc<LiveConfig>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) upstream_error_log: Arc<LogThrottle>,
    pub(super) connection_pool: ConnectionPool,
    /// A permit for each byte of request bodies that may be read ahead.
    pub(super) buffer_room: Arc<Semaphore>,
}

impl Pipeline {
    pub(crate) fn new(config: Arc<LiveConfig>, metrics: Arc<Metrics>) -> Self {
        Self {
            config,
            metrics,
            upstream_error_log: Arc::default(),
            connection_pool: ConnectionPool::default(),
            buffer_room: Arc::new(Semaphore::new(MAX_BUFFERED_BYTES_TOTAL)),
        }
    }

    /// The same with a connection pool of its own, so that workers do not contend for one.
    pub(crate) fn for_worker(&self) -> Self {
        Self {
            config: self.config.clone(),
            metrics: self.metrics.clone(),
            upstream_error_log: self.upstream_error_log.clone(),
            connection_pool: self.connection_pool.sibling(),
            buffer_room: self.buffer_room.clone(),
        }
    }

    /// The authorities whose client certificates the plugins of a host want to see.
    pub(crate) fn client_authorities(&self, listener: Listener, server_name: &str) -> Vec<SharedText> {
        let table = self.config.table.load();
        let listeners = table.shared_with(listener, true, server_name).into_iter().chain([listener]);
        listeners.flat_map(|listener| table.client_authorities(listener, server_name)).cloned().collect()
    }
}
