//! The entry for TCP connections, which the listener calls for each.

use std::sync::Arc;
use std::time::Duration;

use tidegate_plugin::{Refusal, RequestState};
use tokio::time::Instant;

use super::admission::{self, Abort};
use super::connection::{Connection, TcpClient};
use super::relay::{RelayOutcome, relay};
use crate::http::tcp;
use crate::router::LiveConfig;
use crate::telemetry::{self, ConnectionRecord, LogThrottle, Metrics, PoolMetrics};
use crate::upstream::ConnectError;

pub(crate) struct TcpProxy {
    config: Arc<LiveConfig>,
    metrics: Arc<Metrics>,
    upstream_error_log: LogThrottle,
}

/// How the client's connection is to be closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Close,
    /// TCP has no other way to tell of a refusal or a failure.
    Reset,
}

impl TcpProxy {
    pub(crate) fn new(config: Arc<LiveConfig>, metrics: Arc<Metrics>) -> Self {
        Self { config, metrics, upstream_error_log: LogThrottle::default() }
    }

    pub(crate) async fn serve(&self, client: &mut TcpClient) -> Ending {
        if let Some(port) = self.config.table.load().port(client.listener) {
            client.destination.set_port(port.public);
        }
        // A client that has vanished would otherwise keep its app awake for ever.
        tcp::set_keepalive(client.socket.handle().tcp());
        let mut connection = Connection {
            client,
            metrics: &self.metrics,
            arrived: Instant::now(),
            state: RequestState::default(),
            pool: None,
            route: None,
            pod: None,
            held_for: None,
            bytes_received: 0,
            bytes_sent: 0,
        };
        let (ending, reason) = self.forward(&mut connection).await;
        self.record(&connection, reason);
        ending
    }

    /// Also returns the reason if the gateway has refused the connection or cut it short.
    async fn forward(&self, connection: &mut Connection<'_>) -> (Ending, Option<&'static str>) {
        // Boxed, so that an open connection does not hold the memory for its admission.
        let mut upstream = match Box::pin(admission::connect(connection, &self.config)).await {
            Ok(upstream) => upstream,
            Err(Abort::Refused(refusal)) => return (Ending::Reset, Some(refusal.reason)),
            Err(Abort::Upstream(error)) => {
                self.log_upstream_error(connection, &error);
                return (Ending::Reset, Some(Refusal::UPSTREAM_ERROR.reason));
            }
            Err(Abort::ClientLeft | Abort::Reroute(_)) => return (Ending::Reset, None),
        };
        tcp::set_keepalive(upstream.socket.handle().tcp());
        let outcome = relay(connection, &mut upstream).await;
        if outcome == RelayOutcome::Closed {
            return (Ending::Close, None);
        }
        tcp::reset_on_close(upstream.socket.handle().tcp());
        (Ending::Reset, (outcome == RelayOutcome::Drained).then_some(Refusal::DRAIN_TIMEOUT.reason))
    }

    fn record(&self, connection: &Connection, reason: Option<&'static str>) {
        let Connection { client, arrived, held_for, bytes_received, bytes_sent, .. } = connection;
        let record = ConnectionRecord {
            client: client.source.ip(),
            port: client.destination.port(),
            server_name: client.server_name.as_deref(),
            route: connection.route.as_ref(),
            pod: connection.pod.as_deref(),
            reason,
            bytes_received: *bytes_received,
            bytes_sent: *bytes_sent,
            duration: arrived.elapsed(),
            held_for: *held_for,
        };
        connection.with_metrics(|metrics| {
            metrics.count_connection(&record);
            if self.config.settings.load().access_log {
                telemetry::log_connection(&record, &metrics.labels);
            }
        });
    }

    fn log_upstream_error(&self, connection: &Connection, error: &ConnectError) {
        if self.upstream_error_log.allows(Duration::from_secs(1)) {
            connection.with_metrics(|PoolMetrics { labels, .. }| {
                let (namespace, service, revision) = (&labels.namespace, &labels.service, &labels.revision);
                tracing::warn!(namespace, service, revision, %error, "the app failed a TCP connection");
            });
        }
    }
}
