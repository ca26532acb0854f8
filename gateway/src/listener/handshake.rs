//! What comes first on a connection: a PROXY protocol header and, without TLS, the choice of HTTP version.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{MsgFlags, recv};
use proxy_header::{ParseConfig, ProxyHeader};
use tidegate_proto::{EdgeSettings, Listener};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::tls_config::TlsConfigs;
use crate::http::{CoalescedWriter, Socket};
use crate::pipeline::ConnectionInfo;
use crate::tcp::TcpClient;

/// For each step of a handshake, and for an HTTP/1 head, from its first byte.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const PROXY_SIGNATURES: [&[u8]; 2] = [b"PROXY ", b"\r\n\r\n\0\r\nQUIT\n"];
/// It leaves room for the extensions that cloud load balancers add.
const MAX_PROXY_HEADER_BYTES: usize = 2048;
/// A socket stays readable while peeked bytes are in it, so there is no event that announces more.
const PEEK_INTERVAL: Duration = Duration::from_millis(20);

/// What a listening socket is for.
#[derive(Clone)]
pub(super) struct ListenerConfig {
    pub(super) listener: Listener,
    pub(super) tls: Option<Arc<TlsConfigs>>,
}

/// A connection whose handshakes are over.
pub(super) enum Established {
    Http { socket: Socket, info: ConnectionInfo, is_http2: bool },
    Tcp(Box<TcpClient>),
}

/// The two ends of a client's connection.
#[derive(Clone, Copy)]
pub(super) struct Addresses {
    pub(super) source: SocketAddr,
    /// It is known here only from a PROXY protocol header.
    destination: Option<SocketAddr>,
}

/// The first bytes that a client has sent, which are still unread.
pub(super) struct Peeked {
    bytes: [u8; H2_PREFACE.len()],
    length: usize,
}

impl ListenerConfig {
    pub(super) fn takes_proxy_header_from(&self, peer: IpAddr, edge: &EdgeSettings) -> bool {
        edge.proxy_protocol
            && !self.listener.is_internal()
            && edge.trusted_proxies.iter().any(|range| range.contains(&peer))
    }

    /// Whether its clients can read an HTTP response without a handshake.
    pub(super) fn is_plain_http(&self) -> bool {
        self.tls.is_none() && !self.listener.is_tcp()
    }
}

impl Established {
    pub(super) async fn plain_http(
        stream: TcpStream,
        peeked: Peeked,
        listener: Listener,
        peer: IpAddr,
    ) -> Option<Self> {
        let is_http2 =
            timeout(HANDSHAKE_TIMEOUT, peeked.starts_with_any(&stream, &[H2_PREFACE])).await.ok()??;
        let socket = Socket::Plain(CoalescedWriter::new(stream));
        Some(Self::Http { socket, info: ConnectionInfo::plain(listener, peer), is_http2 })
    }

    pub(super) fn tcp(
        socket: Socket,
        listener: Listener,
        Addresses { source, destination }: Addresses,
        server_name: Option<Box<str>>,
        client_hello: Vec<u8>,
    ) -> io::Result<Self> {
        let destination = canonical(destination.map_or_else(|| socket.handle().tcp().local_addr(), Ok)?);
        Ok(Self::Tcp(Box::new(TcpClient {
            socket,
            listener,
            source,
            destination,
            server_name,
            client_hello,
        })))
    }
}

impl Addresses {
    pub(super) fn from_peer(peer: SocketAddr) -> Self {
        Self { source: canonical(peer), destination: None }
    }
}

impl Peeked {
    /// Waits for the client to send something. `None` if it closes instead, as a health check does.
    pub(super) async fn peek(stream: &TcpStream) -> Option<Self> {
        let mut bytes = [0; H2_PREFACE.len()];
        let length = stream.peek(&mut bytes).await.ok().filter(|&length| length > 0)?;
        Some(Self { bytes, length })
    }

    /// The same without waiting, not even for the runtime to learn that the socket is readable.
    pub(super) fn try_peek(stream: &TcpStream) -> Option<Self> {
        let mut bytes = [0; H2_PREFACE.len()];
        let length =
            recv(stream.as_raw_fd(), &mut bytes, MsgFlags::MSG_PEEK).ok().filter(|&length| length > 0)?;
        Some(Self { bytes, length })
    }

    /// It waits for more bytes only while they could still match.
    async fn starts_with_any(mut self, stream: &TcpStream, signatures: &[&[u8]]) -> Option<bool> {
        loop {
            let seen = &self.bytes[..self.length];
            if signatures.iter().any(|signature| seen.starts_with(signature)) {
                return Some(true);
            }
            if !signatures.iter().any(|signature| signature.starts_with(seen)) {
                return Some(false);
            }
            tokio::time::sleep(PEEK_INTERVAL).await;
            self = Self::peek(stream).await?;
        }
    }
}

/// Returns the client's addresses. The header is optional, since pods reach a load balancer's address without one.
pub(super) async fn read_proxy_header(
    stream: &mut TcpStream,
    peeked: Peeked,
    peer: Addresses,
) -> Option<Addresses> {
    if !peeked.starts_with_any(stream, &PROXY_SIGNATURES).await? {
        return Some(peer);
    }
    let mut buffer = vec![0; MAX_PROXY_HEADER_BYTES];
    loop {
        let seen = stream.peek(&mut buffer).await.ok()?;
        match ProxyHeader::parse(&buffer[..seen], ParseConfig::default()) {
            Ok((header, length)) => {
                let client = header.proxied_address().map_or(peer, |proxied| Addresses {
                    source: canonical(proxied.source),
                    destination: Some(proxied.destination),
                });
                stream.read_exact(&mut buffer[..length]).await.ok()?;
                return Some(client);
            }
            Err(proxy_header::Error::BufferTooShort) if seen < buffer.len() => {
                tokio::time::sleep(PEEK_INTERVAL).await
            }
            Err(_) => return None,
        }
    }
}

/// A dual-stack socket shows an IPv4 address as an IPv6 one.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
