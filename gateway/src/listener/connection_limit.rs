//! The limits on open connections.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::IpAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tidegate_proto::EdgeSettings;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::telemetry::metrics;

const BUSY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nTidegate-Reason: TooManyConnections\r\nRetry-After: 1\r\n\
    Content-Length: 0\r\nConnection: close\r\n\r\n";
/// Closing with a request unread would reset the connection, and the client could lose the answer.
const LINGER: Duration = Duration::from_millis(100);

static OPEN: LazyLock<Mutex<HashMap<IpAddr, u32>>> = LazyLock::new(Mutex::default);

/// A connection's place among its client's, where those are counted.
pub(crate) struct ConnectionPermit(Option<IpAddr>);

impl ConnectionPermit {
    /// `None` if there is no room. A trusted proxy speaks for many clients, and has no limit of its own.
    pub(crate) fn admit(client: IpAddr, edge: &EdgeSettings) -> Option<Self> {
        let limit = edge.max_connections_per_client;
        if metrics::open_connections() > edge.max_connections.into() {
            return None;
        } else if limit == 0 || edge.trusted_proxies.iter().any(|range| range.contains(&client)) {
            return Some(Self(None));
        }
        let mut open = OPEN.lock();
        let count = Some(open.entry(client).or_default()).filter(|count| **count < limit)?;
        *count += 1;
        Some(Self(Some(client)))
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let Some(client) = self.0 else { return };
        let mut open = OPEN.lock();
        if let Some(others @ 1..) = open.remove(&client).map(|count| count - 1) {
            open.insert(client, others);
        }
    }
}

/// A client that wants TLS is told nothing, since a handshake is what costs.
pub(crate) async fn reject(mut stream: TcpStream, wants_tls: bool) {
    metrics::CONNECTIONS_REFUSED.inc();
    if !wants_tls {
        let farewell = async {
            stream.write_all(BUSY).await?;
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        tokio::time::timeout(LINGER, farewell).await.ok();
    }
}

/// The same when file descriptors are short, so that the connection cannot linger.
pub(crate) fn reject_at_once(mut stream: mio::net::TcpStream, wants_tls: bool) {
    static LAST_LOGGED: AtomicU64 = AtomicU64::new(0);
    let minute = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 60;
    if LAST_LOGGED.swap(minute, Ordering::Relaxed) != minute {
        tracing::warn!("turning clients away for lack of file descriptors; raise the limit on open files");
    }
    metrics::CONNECTIONS_REFUSED.inc();
    if !wants_tls {
        // Reading what has arrived makes a reset less likely. Neither call blocks.
        let _arrived = stream.read(&mut [0; 8192]);
        stream.write_all(BUSY).ok();
    }
}
