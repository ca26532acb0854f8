//! Connections to instances.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{Shutdown, shutdown};
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::{Digest, SocketDigest};
use pingora_core::upstreams::peer::HttpPeer;
use tidegate_activator::Slot;
use tidegate_proto::Protocol;

/// Instances are near, so one that takes longer is set aside.
const CONNECT: Duration = Duration::from_secs(1);
/// Shorter than any common server's keep-alive, so that an app never closes a connection just as a
/// request is sent on it.
const IDLE: Duration = Duration::from_secs(1);
/// As much of an HTTP/2 app's response as waits in memory for a slow client.
const H2_WINDOW: u32 = 1 << 20;

pub(super) fn peer(slot: &Slot) -> Box<HttpPeer> {
    let mut peer = Box::new(HttpPeer::new(slot.address, false, String::new()));
    // Addresses are reused, and a new instance must not inherit the connections of a dead one.
    peer.group_key = BuildHasherDefault::<DefaultHasher>::new().hash_one(&slot.endpoint);
    peer.options.connection_timeout = Some(CONNECT);
    peer.options.idle_timeout = Some(IDLE);
    if slot.protocol == Protocol::H2c {
        peer.options.set_http_version(2, 2);
        // A request has its connection to itself while it runs, so that a timeout can cut it.
        peer.options.max_h2_streams = 1;
        peer.options.h2_stream_window_size = Some(H2_WINDOW);
    }
    peer
}

/// The socket that Pingora is using for a request.
pub(crate) struct UpstreamSocket {
    fd: RawFd,
    digest: Option<Arc<SocketDigest>>,
}

impl UpstreamSocket {
    pub(super) fn new(fd: RawFd, digest: Option<&Digest>) -> Self {
        Self { fd, digest: digest.and_then(|digest| digest.socket_digest.clone()) }
    }

    /// Shuts the socket down, which cancels the request at the app and fails it in Pingora.
    ///
    /// An HTTP/2 connection may have closed already, and its descriptor may be another socket's by
    /// now, so both ends are compared first. Only this thread can close it in between.
    pub(crate) fn cut(&self) {
        let Some(digest) = &self.digest else { return };
        let [local, peer] = [false, true].map(|peer| SocketAddr::from_raw_fd(self.fd, peer));
        if local.as_ref() == digest.local_addr() && peer.as_ref() == digest.peer_addr() {
            shutdown(self.fd, Shutdown::Both).ok();
        }
    }
}
