//! What comes before HTTP on a connection: a PROXY protocol header, TLS, and the choice of version.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use proxy_header::{ParseConfig, ProxyHeader};
use rustls::ServerConfig;
use tidegate_proto::{EdgeSettings, Listener};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{Socket, watchdog};
use crate::http::coalesced_writer::CoalescedWriter;
use crate::pipeline::SignIn;

const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const PROXY_SIGNATURES: [&[u8]; 2] = [b"PROXY ", b"\r\n\r\n\0\r\nQUIT\n"];
/// Room for the extensions that cloud load balancers add.
const LONGEST_PROXY_HEADER: usize = 2048;
/// A socket stays readable while peeked bytes are in it, so there is no event to wait for.
const PEEK_AGAIN: Duration = Duration::from_millis(20);

/// What a port is for.
#[derive(Clone)]
pub(crate) struct ListenerConfig {
    pub(crate) listener: Listener,
    pub(crate) tls: Option<Arc<ServerConfig>>,
}

/// How a connection came in.
pub(crate) struct ConnectionInfo {
    pub(crate) listener: Listener,
    /// The other end, or the client that its PROXY protocol header names.
    pub(crate) peer: IpAddr,
    pub(crate) tls: bool,
    /// The name that it asked a certificate for.
    pub(crate) server_name: Option<Box<str>>,
    pub(crate) sign_in: SignIn,
}

impl ListenerConfig {
    /// The connection's true peer. The header is optional, since pods reach a load balancer's address without it.
    pub(crate) async fn peer(
        &self,
        stream: &mut TcpStream,
        peer: IpAddr,
        edge: &EdgeSettings,
    ) -> Option<IpAddr> {
        let may_name_another = edge.proxy_protocol
            && self.listener != Listener::Internal
            && edge.trusted_proxies.iter().any(|range| range.contains(&peer));
        if !may_name_another || !starts_with_any(stream, &PROXY_SIGNATURES).await? {
            return Some(peer);
        }
        let mut start = vec![0; LONGEST_PROXY_HEADER];
        loop {
            let seen = stream.peek(&mut start).await.ok()?;
            match ProxyHeader::parse(&start[..seen], ParseConfig::default()) {
                Ok((header, length)) => {
                    let client = header.proxied_address().map_or(peer, |it| it.source.ip().to_canonical());
                    return stream.read_exact(&mut start[..length]).await.ok().map(|_| client);
                }
                Err(proxy_header::Error::BufferTooShort) if seen < start.len() => {
                    tokio::time::sleep(PEEK_AGAIN).await
                }
                Err(_) => return None,
            }
        }
    }

    /// Also says whether the client speaks HTTP/2.
    pub(crate) async fn open(
        self,
        stream: TcpStream,
        peer: IpAddr,
    ) -> Option<(Socket, ConnectionInfo, bool)> {
        let (listener, tls) = (self.listener, self.tls.is_some());
        let mut door = ConnectionInfo { listener, peer, tls, server_name: None, sign_in: SignIn::default() };
        let Some(config) = self.tls else {
            let is_h2 = starts_with_any(&stream, &[H2_PREFACE]).await?;
            return Some((Socket::plain(stream), door, is_h2));
        };
        watchdog::saw_request_bytes();
        let stream = Box::pin(TlsAcceptor::from(config).accept(CoalescedWriter::new(stream))).await.ok()?;
        let (_, session) = stream.get_ref();
        door.server_name = session.server_name().map(Into::into);
        let is_h2 = session.alpn_protocol() == Some(b"h2");
        Some((Socket::tls(stream), door, is_h2))
    }
}

/// Decides at the first byte that differs, and consumes nothing.
async fn starts_with_any(stream: &TcpStream, signatures: &[&[u8]]) -> Option<bool> {
    let mut start = [0; H2_PREFACE.len()];
    loop {
        let length = stream.peek(&mut start).await.ok().filter(|&length| length > 0)?;
        watchdog::saw_request_bytes();
        let seen = &start[..length];
        if signatures.iter().any(|signature| seen.starts_with(signature)) {
            return Some(true);
        } else if !signatures.iter().any(|signature| signature.starts_with(seen)) {
            return Some(false);
        }
        tokio::time::sleep(PEEK_AGAIN).await;
    }
}
