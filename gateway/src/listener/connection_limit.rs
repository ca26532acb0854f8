//! The limits on open client connections.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_proto::EdgeSettings;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::telemetry::{LogThrottle, Metrics};

const TOO_MANY_CONNECTIONS: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nTidegate-Reason: TooManyConnections\r\nRetry-After: 1\r\n\
    Content-Length: 0\r\nConnection: close\r\n\r\n";
/// Closing with a request unread would reset the connection, and the client could lose the response.
const LINGER_TIMEOUT: Duration = Duration::from_millis(100);

type OpenByClient = Arc<Mutex<HashMap<IpAddr, u32>>>;

pub(super) struct ConnectionLimits {
    open: OpenByClient,
    metrics: Arc<Metrics>,
    out_of_files_log: LogThrottle,
}

/// Counts a connection against its client's limit, if there is one, until it is dropped.
pub(super) struct ConnectionPermit(Option<(OpenByClient, IpAddr)>);

impl ConnectionLimits {
    pub(super) fn new(metrics: Arc<Metrics>) -> Self {
        Self { open: Arc::default(), metrics, out_of_files_log: LogThrottle::default() }
    }

    /// `None` if there is no room. A trusted proxy connects for many clients, so it has no limit of its own.
    pub(super) fn admit(&self, client: IpAddr, edge: &EdgeSettings) -> Option<ConnectionPermit> {
        if self.metrics.open_connections.get() > edge.max_connections.into() {
            return None;
        }
        let limit = edge.max_connections_per_client;
        if limit == 0 || edge.trusted_proxies.iter().any(|range| range.contains(&client)) {
            return Some(ConnectionPermit(None));
        }
        let mut open = self.open.lock();
        let count = open.entry(client).or_default();
        if *count >= limit {
            return None;
        }
        *count += 1;
        Some(ConnectionPermit(Some((self.open.clone(), client))))
    }

    /// Only plain HTTP gets a response. A TLS handshake is the cost that the limit is there to avoid.
    pub(super) async fn reject(&self, mut stream: TcpStream, is_plain_http: bool) {
        self.metrics.refused_connections.inc();
        if is_plain_http {
            let respond = async {
                stream.write_all(TOO_MANY_CONNECTIONS).await?;
                stream.shutdown().await?;
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
            };
            tokio::time::timeout(LINGER_TIMEOUT, respond).await.ok();
        }
    }

    /// The same when file descriptors are short, so that the connection cannot linger.
    pub(super) fn reject_at_once(&self, mut stream: mio::net::TcpStream, is_plain_http: bool) {
        if self.out_of_files_log.allows(Duration::from_secs(60)) {
            tracing::warn!(
                "turning clients away for lack of file descriptors; raise the limit on open files"
            );
        }
        self.metrics.refused_connections.inc();
        if is_plain_http {
            // Reading what has arrived makes a reset less likely. Neither call blocks.
            let _arrived = stream.read(&mut [0; 8192]);
            stream.write_all(TOO_MANY_CONNECTIONS).ok();
        }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let Some((open, client)) = &self.0 else { return };
        let mut open = open.lock();
        match open.get_mut(client) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                open.remove(client);
            }
        }
    }
}
