//! What comes before HTTP on a connection: a PROXY protocol header, TLS, and the choice of HTTP version.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nix::sys::socket::{MsgFlags, recv};
use proxy_header::{ParseConfig, ProxyHeader};
use rustls::server::Acceptor;
use tidegate_plugin::ClientCertificates;
use tidegate_proto::{EdgeSettings, Listener};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::state::{ListenerState, WorkerState};
use super::tls_config::TlsConfigs;
use crate::http::{CoalescedWriter, Socket};
use crate::pipeline::ConnectionInfo;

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

/// A connection that is ready for HTTP.
pub(super) struct Established {
    pub(super) socket: Socket,
    pub(super) info: ConnectionInfo,
    pub(super) is_http2: bool,
}

/// The first bytes that a client has sent, which are still unread.
pub(super) struct Peeked {
    bytes: [u8; H2_PREFACE.len()],
    length: usize,
}

impl ListenerConfig {
    pub(super) fn takes_proxy_header_from(&self, peer: IpAddr, edge: &EdgeSettings) -> bool {
        edge.proxy_protocol
            && self.listener != Listener::Internal
            && edge.trusted_proxies.iter().any(|range| range.contains(&peer))
    }

    pub(super) async fn establish(
        &self,
        stream: TcpStream,
        peeked: Peeked,
        peer: IpAddr,
        worker: &WorkerState,
    ) -> Option<Established> {
        let Some(tls) = &self.tls else {
            let is_http2 =
                timeout(HANDSHAKE_TIMEOUT, peeked.starts_with_any(&stream, &[H2_PREFACE])).await.ok()??;
            let socket = Socket::Plain(CoalescedWriter::new(stream));
            return Some(Established { socket, info: ConnectionInfo::plain(self.listener, peer), is_http2 });
        };
        let accept = Box::pin(self.accept_tls(tls, stream, peer, worker));
        let accepted = timeout(HANDSHAKE_TIMEOUT, accept).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        accepted.inspect_err(|error| report_tls_failure(&worker.listeners, peer, error)).ok()
    }

    async fn accept_tls(
        &self,
        configs: &TlsConfigs,
        stream: TcpStream,
        peer: IpAddr,
        worker: &WorkerState,
    ) -> io::Result<Established> {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), CoalescedWriter::new(stream)).await?;
        let authorities = worker
            .pipeline
            .client_authorities(self.listener, hello.client_hello().server_name().unwrap_or_default());
        let asks_for_certificate = !authorities.is_empty();
        let stream = hello.into_stream(configs.get(authorities)?).await?;

        let (_, session) = stream.get_ref();
        let chain = session.peer_certificates().into_iter().flatten().map(|der| Bytes::copy_from_slice(der));
        let certificates = asks_for_certificate.then(|| ClientCertificates::new(chain));
        let info = ConnectionInfo::tls(self.listener, peer, session.server_name(), certificates);
        let is_http2 = session.alpn_protocol() == Some(b"h2");
        Ok(Established { socket: Socket::Tls(Box::new(stream.into())), info, is_http2 })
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

/// Returns the client's address. The header is optional, since pods reach a load balancer's address without one.
pub(super) async fn read_proxy_header(
    stream: &mut TcpStream,
    peeked: Peeked,
    peer: IpAddr,
) -> Option<IpAddr> {
    if !peeked.starts_with_any(stream, &PROXY_SIGNATURES).await? {
        return Some(peer);
    }
    let mut buffer = vec![0; MAX_PROXY_HEADER_BYTES];
    loop {
        let seen = stream.peek(&mut buffer).await.ok()?;
        match ProxyHeader::parse(&buffer[..seen], ParseConfig::default()) {
            Ok((header, length)) => {
                let client =
                    header.proxied_address().map_or(peer, |address| address.source.ip().to_canonical());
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

fn report_tls_failure(state: &ListenerState, client: IpAddr, error: &io::Error) {
    use rustls::Error::{AlertReceived, General, InvalidMessage, NoApplicationProtocol, PeerIncompatible};
    let cause = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(General(message)) if message.contains("no server certificate") => "NoCertificate",
        Some(AlertReceived(_)) => "ClientAlert",
        Some(PeerIncompatible(_) | NoApplicationProtocol) => "Incompatible",
        Some(InvalidMessage(_)) => "NotTls",
        Some(_) => "ProtocolError",
        None if error.kind() == io::ErrorKind::TimedOut => "Timeout",
        None => "ClientClosed",
    };
    state.metrics.tls_handshake_failures.with_label_values(&[cause]).inc();
    // Scanners fail handshakes all day, and must not be able to flood the log.
    if state.tls_failure_log.allows(Duration::from_secs(1)) {
        tracing::warn!(cause, %client, %error, "a TLS handshake failed");
    }
}
