//! The state of one forwarded connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tidegate_plugin::RequestState;
use tidegate_proto::{Caller, Listener, RouteId};
use tokio::time::Instant;

use crate::http::Socket;
use crate::router::PoolHandle;
use crate::telemetry::{Metrics, PoolMetrics};

/// A client whose handshakes are over.
pub(crate) struct TcpClient {
    pub(crate) socket: Socket,
    pub(crate) listener: Listener,
    /// The other end, or the client that its PROXY protocol header names.
    pub(crate) source: SocketAddr,
    /// The address that it dialled, as far as that is known.
    pub(crate) destination: SocketAddr,
    pub(crate) server_name: Option<Box<str>>,
    /// What has been read to learn the server name, and must still reach the app.
    pub(crate) client_hello: Vec<u8>,
}

pub(super) struct Connection<'a> {
    pub(super) client: &'a mut TcpClient,
    pub(super) metrics: &'a Metrics,
    pub(super) arrived: Instant,
    /// The plugins keep here what they count for as long as the connection is open.
    pub(super) state: RequestState,
    pub(super) pool: Option<Arc<PoolHandle>>,
    pub(super) route: Option<RouteId>,
    pub(super) pod: Option<Arc<str>>,
    /// How long it has waited for an instance, if it has had to.
    pub(super) held_for: Option<Duration>,
    pub(super) bytes_received: u64,
    pub(super) bytes_sent: u64,
}

impl TcpClient {
    pub(super) fn describe(&self) -> Caller {
        Caller {
            method: Caller::TCP.into(),
            path: format!("port {}", self.destination.port()),
            agent: String::new(),
            client: self.source.ip().to_string(),
        }
    }
}

impl Connection<'_> {
    pub(super) fn with_metrics<T>(&self, use_metrics: impl FnOnce(&PoolMetrics) -> T) -> T {
        let of_pool = self.pool.as_ref().and_then(|pool| pool.metrics.load_full());
        use_metrics(of_pool.as_deref().unwrap_or(&self.metrics.unrouted))
    }
}
