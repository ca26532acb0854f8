//! One worker's pool of connections to instances.
//!
//! A worker that has no idle HTTP/1 connection takes another worker's. At a moderate rate, each worker's own requests
//! would be too far apart to reuse one.
//!
//! An HTTP/2 connection is lent to one client connection at a time, whose requests then share it. If strangers shared
//! it, one client's cancellations could make the app close the connection under the others' requests.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tidegate_plugin::AdmissionPermit;
use tidegate_proto::Protocol;
use tokio::time::Instant;

use super::connect::{ConnectError, Owner, PoolKey, UpstreamConfig};
use super::http2::{Http2Connection, Http2Stream};
use super::request::{Transport, Upstream};
use crate::http::Http1Connection;

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// For a request that cannot be sent twice. Some apps close a connection after one idle second, and a request that
/// crossed that close on the wire would fail.
const SAFE_IDLE_TIMEOUT: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct ConnectionPool {
    own: Arc<Mutex<IdleConnections>>,
    /// The idle connections of every worker.
    siblings: Arc<RwLock<Vec<Arc<Mutex<IdleConnections>>>>>,
}

/// The HTTP/2 connections that are lent to one client connection.
#[derive(Default)]
pub(crate) struct BorrowedConnections(Mutex<Vec<(PoolKey, Weak<Http2Connection>)>>);

/// Where one attempt at a request goes.
pub(crate) struct Destination<'a> {
    pub(crate) config: &'a UpstreamConfig,
    pub(crate) permit: &'a dyn AdmissionPermit,
    pub(crate) protocol: Protocol,
    pub(crate) owner: Option<Owner>,
    /// Whether the request could be sent again if its connection turned out to be stale.
    pub(crate) is_replayable: bool,
}

#[derive(Default)]
struct IdleConnections {
    /// The newest is used first, so that a surplus times out.
    by_key: HashMap<PoolKey, Vec<Idle>>,
    has_sweeper: bool,
}

struct Idle {
    connection: Connection,
    /// When the last response's head came. The app may have sent the whole body then and started its own idle timer,
    /// however long the client took to read that body.
    since: Instant,
}

enum Connection {
    Http1(Box<Http1Connection>),
    Http2(Http2Connection),
}

impl ConnectionPool {
    /// An empty pool for another worker.
    pub(crate) fn sibling(&self) -> Self {
        let pool = Self { own: Arc::default(), siblings: self.siblings.clone() };
        self.siblings.write().push(pool.own.clone());
        pool
    }

    /// Finds a connection for a request, or opens one.
    pub(crate) async fn acquire(
        &self,
        destination: Destination<'_>,
        borrowed: &BorrowedConnections,
        now: Instant,
    ) -> Result<Upstream, ConnectError> {
        let Destination { config, permit, protocol, owner, is_replayable } = destination;
        let key = config.pool_key(permit, protocol, owner);
        if protocol == Protocol::H2c
            && let Some(stream) = borrowed.another_stream(&key)
        {
            return Ok(Upstream::new(key, Transport::Http2(Box::new(stream)), true, now));
        }
        let max_idle = if is_replayable { IDLE_TIMEOUT } else { SAFE_IDLE_TIMEOUT };
        let mut idle = self.own.lock().take(&key, max_idle, now);
        if idle.is_none() && protocol == Protocol::Http1 {
            idle = self.take_from_sibling(&key, max_idle, now);
        }
        let is_reused = idle.is_some();
        let connection = match idle {
            Some(connection) => connection,
            // Boxed, so that requests on a reused connection do not carry the room for a handshake.
            None => Box::pin(Connection::open(config, &key, protocol)).await?,
        };
        let transport = match connection {
            Connection::Http1(connection) => Transport::Http1(connection),
            Connection::Http2(connection) => {
                Transport::Http2(Box::new(borrowed.first_stream(&key, connection)))
            }
        };
        Ok(Upstream::new(key, transport, is_reused, if is_reused { now } else { Instant::now() }))
    }

    /// Keeps the request's connection for another, if both messages have ended cleanly and nothing else is on it.
    pub(crate) fn release(&self, upstream: Upstream) {
        let Upstream { key, transport, answered_at: Some(since), .. } = upstream else { return };
        let connection = match transport {
            Transport::Http1(connection) => {
                if !connection.is_read_done()
                    || !connection.is_write_done()
                    || connection.has_unparsed_input()
                {
                    return;
                }
                Connection::Http1(connection)
            }
            Transport::Http2(stream) => {
                let shared = stream.connection.clone();
                drop(stream);
                let Some(connection) = Arc::into_inner(shared) else { return };
                Connection::Http2(connection)
            }
        };
        let mut idle = self.own.lock();
        idle.by_key.entry(key).or_default().push(Idle { connection, since });
        if !idle.has_sweeper {
            idle.has_sweeper = true;
            tokio::spawn(sweep(self.own.clone()));
        }
    }

    fn take_from_sibling(&self, key: &PoolKey, max_idle: Duration, now: Instant) -> Option<Connection> {
        let idle = self.siblings.read().iter().find_map(|sibling| sibling.lock().take(key, max_idle, now))?;
        let Connection::Http1(mut connection) = idle else { return None };
        connection.socket_mut().move_to_this_thread().ok()?;
        Some(Connection::Http1(connection))
    }
}

impl IdleConnections {
    fn take(&mut self, key: &PoolKey, max_idle: Duration, now: Instant) -> Option<Connection> {
        let connections = self.by_key.get_mut(key)?;
        while let Some(idle) = connections.pop_if(|idle| now - idle.since < max_idle) {
            if idle.connection.is_usable() {
                return Some(idle.connection);
            }
        }
        None
    }
}

/// Closes connections that have timed out. It ends when the pool is empty, so that an idle gateway does not wake.
async fn sweep(pool: Arc<Mutex<IdleConnections>>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let (mut pool, now) = (pool.lock(), Instant::now());
        for connections in pool.by_key.values_mut() {
            connections.retain(|idle| now - idle.since < IDLE_TIMEOUT && idle.connection.is_usable());
        }
        pool.by_key.retain(|_, connections| !connections.is_empty());
        if pool.by_key.is_empty() {
            pool.has_sweeper = false;
            return;
        }
    }
}

impl Connection {
    async fn open(config: &UpstreamConfig, key: &PoolKey, protocol: Protocol) -> Result<Self, ConnectError> {
        let socket = config.connect(key, protocol).await?;
        Ok(match protocol {
            Protocol::Http1 => Self::Http1(Box::new(Http1Connection::new(socket))),
            Protocol::H2c => {
                Self::Http2(Http2Connection::handshake(socket).await.map_err(ConnectError::Unreachable)?)
            }
        })
    }

    fn is_usable(&self) -> bool {
        match self {
            Self::Http1(connection) => connection.socket().is_quiet(),
            Self::Http2(connection) => connection.takes_streams(),
        }
    }
}

impl BorrowedConnections {
    fn first_stream(&self, key: &PoolKey, connection: Http2Connection) -> Http2Stream {
        let connection = Arc::new(connection);
        let mut borrowed = self.0.lock();
        borrowed.retain(|(_, earlier)| earlier.strong_count() > 0);
        borrowed.push((key.clone(), Arc::downgrade(&connection)));
        Http2Stream::new(connection)
    }

    fn another_stream(&self, key: &PoolKey) -> Option<Http2Stream> {
        let borrowed = self.0.lock();
        let mut candidates = borrowed.iter().filter(|(borrowed_key, _)| borrowed_key == key);
        candidates.find_map(|(_, connection)| connection.upgrade()?.share()).map(Http2Stream::new)
    }
}
