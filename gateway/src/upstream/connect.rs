//! Connections to instances.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use nix::sys::socket::{Shutdown, shutdown};
use pingora_core::protocols::l4::socket::SocketAddr as PingoraAddr;
use pingora_core::protocols::tls::CaType;
use pingora_core::protocols::{Digest, SocketDigest};
use pingora_core::server::configuration::ServerConf;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::utils::tls::{WrappedX509, parse_x509};
use pingora_error::{ErrorType, OrErr, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tidegate_activator::Slot;
use tidegate_proto::{BackendTls, Forwarding, Protocol, Trust};
use tokio::net::TcpSocket;

use crate::listener::{Socket, descriptors};
use crate::pipeline::connection_auth::Owner;
use crate::router::table::Resources;

/// Instances are near, so one that takes longer is set aside.
const CONNECT: Duration = Duration::from_secs(1);
/// Shorter than any common server's keep-alive, so that an app never closes a connection just as a
/// request is sent on it.
pub(crate) const IDLE: Duration = Duration::from_secs(1);
/// Idle connections that Pingora keeps for one worker. Fewer than its peak of requests would double its cost.
const IDLE_CONNECTIONS: usize = 4096;
/// As much of an HTTP/2 app's response as waits in memory for a slow client.
pub(crate) const H2_WINDOW: u32 = 1 << 20;
/// Stands in where the rule names no server. It is not sent, because it is an address.
const NAMELESS: &str = "0.0.0.0";

static SYSTEM_AUTHORITIES: LazyLock<Arc<CaType>> =
    LazyLock::new(|| authorities(rustls_native_certs::load_native_certs().certs));
/// Pingora wants an authority even where it checks nothing. Nobody has this one's key.
static NO_AUTHORITY: LazyLock<Arc<CaType>> =
    LazyLock::new(|| authorities(rcgen::generate_simple_self_signed([]).map(|made| made.cert.der().clone())));

/// How a rule reaches the instances of its pools.
pub(crate) struct UpstreamConfig {
    port: Option<u16>,
    protocol: Option<Protocol>,
    timeout: Duration,
    tls: Option<(BackendTls, Arc<CaType>)>,
}

impl UpstreamConfig {
    pub(crate) fn new(forwarding: &Forwarding, resources: &mut Resources) -> Self {
        let tls = forwarding.tls.clone().map(|tls| {
            let trusted = match &tls.trust {
                Trust::Anyone => NO_AUTHORITY.clone(),
                Trust::System => SYSTEM_AUTHORITIES.clone(),
                Trust::Only(pem) => authorities(certificates(pem)),
                Trust::Bundles(bundles) => {
                    let ids = bundles.iter().map(|bundle| bundle.id().clone()).collect();
                    let parse = || authorities(bundles.iter().flat_map(|bundle| certificates(bundle.text())));
                    resources.authorities.get_or_build(ids, parse)
                }
            };
            (tls, trusted)
        });
        let timeout = forwarding.connect_timeout.unwrap_or(CONNECT);
        Self { port: forwarding.port, protocol: forwarding.protocol, timeout, tls }
    }

    pub(crate) fn protocol(&self, slot: &Slot) -> Protocol {
        self.protocol.unwrap_or(slot.protocol)
    }

    /// The instance's address, unless it speaks TLS.
    pub(crate) fn plain_address(&self, slot: &Slot) -> Option<SocketAddr> {
        self.tls.is_none().then(|| self.address(slot))
    }

    pub(crate) async fn connect(&self, slot: &Slot) -> Result<Box<Socket>> {
        let address = self.address(slot);
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        let socket = socket.or_err(ErrorType::ConnectError, "")?;
        descriptors::check_upstream(&socket)?;
        let connecting = tokio::time::timeout(self.timeout, socket.connect(address));
        let stream =
            connecting.await.or_err(ErrorType::ConnectTimedout, "")?.or_err(ErrorType::ConnectError, "")?;
        stream.set_nodelay(true).ok();
        Ok(Box::new(Socket::plain(stream)))
    }

    pub(crate) fn peer(&self, slot: &Slot, owner: Option<Owner>) -> Box<HttpPeer> {
        let tls = self.tls.as_ref().map(|(tls, _)| tls);
        let name = tls.map_or("", |tls| if tls.server_name.is_empty() { NAMELESS } else { &tls.server_name });
        let mut peer = Box::new(HttpPeer::new(self.address(slot), tls.is_some(), name.into()));
        // Addresses are reused, and a new instance must not inherit the connections of a dead one. Nor may a
        // rule inherit those that another has trusted.
        peer.group_key = BuildHasherDefault::<DefaultHasher>::new().hash_one((&slot.endpoint, tls, owner));
        peer.options.upstream_tcp_sock_tweak_hook = Some(Arc::new(descriptors::check_upstream));
        peer.options.connection_timeout = Some(self.timeout);
        peer.options.idle_timeout = Some(IDLE);
        peer.options.verify_cert = tls.is_some_and(|tls| tls.trust != Trust::Anyone);
        peer.options.ca = self.tls.as_ref().map(|(_, trusted)| trusted.clone());
        if self.protocol(slot) == Protocol::H2c {
            peer.options.set_http_version(2, 2);
            // A request has its connection to itself while it runs, so that a timeout can cut it.
            peer.options.max_h2_streams = 1;
            peer.options.h2_stream_window_size = Some(H2_WINDOW);
        }
        peer
    }

    fn address(&self, slot: &Slot) -> SocketAddr {
        SocketAddr::new(slot.address.ip(), self.port.unwrap_or(slot.address.port()))
    }
}

pub(crate) fn conf() -> ServerConf {
    ServerConf {
        threads: 1,
        upstream_keepalive_pool_size: IDLE_CONNECTIONS,
        // The hold deadline ends the attempts to connect, not their number.
        max_retries: usize::MAX,
        // Each peer brings its authorities. Pingora would load the system's, and panic at a bad one.
        ca_file: Some("/dev/null".into()),
        ..ServerConf::default()
    }
}

fn certificates(pem: &str) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()
}

/// Pingora panics at a certificate that it cannot parse, so each is tried with its parser first.
fn authorities(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Arc<CaType> {
    let parsed = |der: CertificateDer| {
        let is_sound = rustls::RootCertStore::empty().add(der.clone()).is_ok();
        let wrap = || WrappedX509::new(der.to_vec(), parse_x509);
        (is_sound && x509_parser::parse_x509_certificate(&der).is_ok()).then(wrap)
    };
    certificates.into_iter().filter_map(parsed).collect()
}

/// The socket that a request is using.
pub(crate) struct UpstreamSocket {
    fd: RawFd,
    /// Where the socket can close before the request ends, as an HTTP/2 connection can.
    digest: Option<Arc<SocketDigest>>,
}

impl UpstreamSocket {
    /// For a request that sees to its own end.
    pub(crate) const NONE: Self = Self { fd: -1, digest: None };

    /// One that stays open until [`upstream_released`](crate::listener::watchdog::upstream_released).
    pub(crate) fn own(fd: RawFd) -> Self {
        Self { fd, digest: None }
    }

    pub(crate) fn shared(fd: RawFd, digest: Option<&Digest>) -> Self {
        let digest = digest.and_then(|digest| digest.socket_digest.clone());
        if digest.is_some() { Self { fd, digest } } else { Self::NONE }
    }

    /// Shuts the socket down, which cancels the request at the app and fails it in Pingora.
    ///
    /// If it has closed already, its descriptor may be another socket's by now, so both ends are compared
    /// first. Only this thread can close it in between.
    pub(crate) fn cut(&self) {
        if self.fd == Self::NONE.fd {
            return;
        }
        let [local, peer] = [false, true].map(|peer| PingoraAddr::from_raw_fd(self.fd, peer));
        let is_same = |digest: &Arc<SocketDigest>| {
            local.as_ref() == digest.local_addr() && peer.as_ref() == digest.peer_addr()
        };
        if self.digest.as_ref().is_none_or(is_same) {
            shutdown(self.fd, Shutdown::Both).ok();
        }
    }
}
