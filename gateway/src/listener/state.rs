//! What all listeners share, and what the scaler's updates change about them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use tidegate_proto::{EdgeSettings, OwnPort};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::certificates::Certificates;
use super::connection_limit::ConnectionLimits;
use crate::http::MAX_LARGE_HELD_BODIES;
use crate::pipeline::Pipeline;
use crate::tcp::TcpProxy;
use crate::telemetry::{LogThrottle, Metrics};

/// The ports open just before the first update comes, and a client in between should wait and not fail.
const FIRST_UPDATE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a drain waits for the first request of a connection that has only just been opened.
pub(super) const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);

/// What the connections of one worker share.
pub(super) struct WorkerState {
    pub(super) listeners: Arc<ListenerState>,
    pub(super) pipeline: Pipeline,
    pub(super) tcp: Arc<TcpProxy>,
    /// It is cancelled when the gateway has stopped accepting, and connections are to close once they are idle.
    pub(super) draining: CancellationToken,
}

pub(crate) struct ListenerState {
    pub(crate) certificates: Arc<Certificates>,
    pub(super) edge: ArcSwap<EdgeSettings>,
    /// The ports that Gateways and Services' `tcp-ports` ask for.
    pub(super) ports: watch::Sender<Arc<BTreeMap<u16, OwnPort>>>,
    pub(super) limits: ConnectionLimits,
    pub(super) large_held_bodies: Arc<Semaphore>,
    pub(super) keeps_alive: AtomicBool,
    pub(super) metrics: Arc<Metrics>,
    pub(super) tls_failure_log: LogThrottle,
    configured: CancellationToken,
}

impl ListenerState {
    pub(crate) fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            certificates: Arc::default(),
            edge: ArcSwap::default(),
            ports: watch::Sender::default(),
            limits: ConnectionLimits::new(metrics.clone()),
            large_held_bodies: Arc::new(Semaphore::new(MAX_LARGE_HELD_BODIES)),
            keeps_alive: AtomicBool::new(true),
            metrics,
            tls_failure_log: LogThrottle::default(),
            configured: CancellationToken::new(),
        }
    }

    pub(crate) fn set_edge_settings(&self, edge: EdgeSettings) {
        self.edge.store(Arc::new(edge));
    }

    pub(crate) fn set_ports(&self, ports: &Arc<BTreeMap<u16, OwnPort>>) {
        if !Arc::ptr_eq(&self.ports.borrow(), ports) {
            self.ports.send_replace(ports.clone());
        }
    }

    /// Lets the connections go on that have been waiting for the first update.
    pub(crate) fn set_configured(&self) {
        self.configured.cancel();
    }

    /// From now on, each HTTP/1 response asks its client to close the connection.
    pub(crate) fn end_keep_alive(&self) {
        self.keeps_alive.store(false, Ordering::Relaxed);
    }

    pub(super) async fn until_configured(&self) {
        if !self.configured.is_cancelled() {
            Box::pin(tokio::time::timeout(FIRST_UPDATE_TIMEOUT, self.configured.cancelled())).await.ok();
        }
    }
}
