//! How a rule reaches its instances, and opening a connection to one.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tidegate_plugin::AdmissionPermit;
use tidegate_proto::{EndpointId, Forwarding, Protocol};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::tls::{TlsClient, TlsClients};
use crate::file_limits;
use crate::http::{CoalescedWriter, Socket};

/// Instances are near, so one that takes longer is ejected.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a rule departs from what its pools say.
pub(crate) struct UpstreamConfig {
    port: Option<u16>,
    protocol: Option<Protocol>,
    connect_timeout: Duration,
    tls: Option<UpstreamTls>,
}

struct UpstreamTls {
    client: Arc<TlsClient>,
    server_name: Arc<str>,
}

/// Requests may reuse one another's connections only if all of this is the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PoolKey {
    /// Addresses are reused, and a new instance must not inherit the connections of a dead one.
    endpoint: EndpointId,
    address: SocketAddr,
    is_http2: bool,
    /// The id of the TLS client, and the server's name.
    tls: Option<(u64, Arc<str>)>,
    owner: Option<Owner>,
}

/// The client that has signed a connection in, as NTLM does. Most connections have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Owner(pub(crate) u64);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    /// Another instance may do better.
    #[error("cannot connect: {0}")]
    Unreachable(io::Error),
    /// Every instance of the pool would fail alike.
    #[error("the handshake failed: {0}")]
    Handshake(io::Error),
}

impl UpstreamConfig {
    pub(crate) fn new(forwarding: &Forwarding, tls_clients: &TlsClients) -> Self {
        let tls = forwarding.tls.as_ref().map(|tls| UpstreamTls {
            client: tls_clients.get(tls),
            server_name: tls.server_name.as_str().into(),
        });
        let connect_timeout = forwarding.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
        Self { port: forwarding.port, protocol: forwarding.protocol, connect_timeout, tls }
    }

    pub(crate) fn protocol(&self, permit: &dyn AdmissionPermit) -> Protocol {
        self.protocol.unwrap_or_else(|| permit.protocol())
    }

    pub(super) fn pool_key(
        &self,
        permit: &dyn AdmissionPermit,
        protocol: Protocol,
        owner: Option<Owner>,
    ) -> PoolKey {
        PoolKey {
            endpoint: permit.endpoint().clone(),
            address: self.address(permit),
            is_http2: protocol == Protocol::H2c,
            tls: self.tls.as_ref().map(|tls| (tls.client.id, tls.server_name.clone())),
            owner,
        }
    }

    pub(super) async fn connect(&self, key: &PoolKey, protocol: Protocol) -> Result<Socket, ConnectError> {
        self.open(key.address, &[], Some(protocol)).await
    }

    /// A connection that carries one client's TCP connection. `proxy_header` is sent first, outside any TLS.
    pub(crate) async fn connect_for_tcp(
        &self,
        permit: &dyn AdmissionPermit,
        proxy_header: &[u8],
    ) -> Result<Socket, ConnectError> {
        self.open(self.address(permit), proxy_header, None).await
    }

    fn address(&self, permit: &dyn AdmissionPermit) -> SocketAddr {
        let address = permit.address();
        SocketAddr::new(address.ip(), self.port.unwrap_or(address.port()))
    }

    async fn open(
        &self,
        address: SocketAddr,
        proxy_header: &[u8],
        protocol: Option<Protocol>,
    ) -> Result<Socket, ConnectError> {
        let timed_out = |_| ConnectError::Unreachable(io::ErrorKind::TimedOut.into());
        let stream = timeout(self.connect_timeout, connect_tcp(address)).await.map_err(timed_out)?;
        let mut stream = CoalescedWriter::new(stream.map_err(ConnectError::Unreachable)?);
        stream.write_all(proxy_header).await.map_err(ConnectError::Unreachable)?;
        let Some(tls) = &self.tls else { return Ok(Socket::Plain(stream)) };
        let handshake = tls.client.handshake(stream, &tls.server_name, address.ip(), protocol);
        timeout(self.connect_timeout, handshake).await.map_err(timed_out)?.map_err(ConnectError::Handshake)
    }
}

impl PoolKey {
    pub(super) fn has_tls(&self) -> bool {
        self.tls.is_some()
    }
}

async fn connect_tcp(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if !file_limits::has_room_for_upstream(&socket) {
        return Err(io::Error::other("too many open files"));
    }
    socket.set_nodelay(true)?;
    socket.connect(address).await
}
