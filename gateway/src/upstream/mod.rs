//! Connections to instances: opening them, TLS, the pool, and one request on a connection.

mod connect;
mod http2;
mod pool;
mod request;
mod tls;
mod verifiers;

pub(crate) use self::connect::{ConnectError, Owner, UpstreamConfig};
pub(crate) use self::pool::{BorrowedConnections, ConnectionPool, Destination};
pub(crate) use self::request::{Progress, Upstream, UpstreamError};
pub(crate) use self::tls::TlsClients;
