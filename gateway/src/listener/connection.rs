//! One client connection, from its first byte until it is handed to the loop of its HTTP version.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::connection_limit::ConnectionPermit;
use super::handshake::{self, Established, HANDSHAKE_TIMEOUT, ListenerConfig, Peeked};
use super::in_flight::InFlightGuard;
use super::state::{FIRST_REQUEST_GRACE, WorkerState};
use super::{http1, http2};

/// A connection on its way to a worker.
pub(super) struct Accepted {
    pub(super) stream: std::net::TcpStream,
    pub(super) peer: SocketAddr,
    pub(super) config: ListenerConfig,
    pub(super) idle_timeout: Duration,
}

/// A drain waits for as long as `in_flight` lives.
pub(super) async fn serve(worker: &Arc<WorkerState>, accepted: Accepted, in_flight: InFlightGuard) {
    let idle_timeout = accepted.idle_timeout;
    // Each stage is boxed, so that a connection holds the memory of only the one that it is in.
    let Some((established, _permit)) = Box::pin(open(worker, accepted)).await else { return };
    let Established { socket, info, is_http2 } = established;
    if is_http2 {
        Box::pin(http2::serve(worker.clone(), socket, info, idle_timeout, in_flight)).await;
    } else {
        http1::serve(worker, socket, &info, idle_timeout).await;
    }
}

async fn open(worker: &WorkerState, accepted: Accepted) -> Option<(Established, ConnectionPermit)> {
    let Accepted { stream, peer, config, idle_timeout } = accepted;
    let (mut stream, mut peer) = (TcpStream::from_std(stream).ok()?, peer.ip().to_canonical());
    let listeners = &worker.listeners;
    listeners.until_configured().await;
    let edge = listeners.edge.load_full();

    if config.takes_proxy_header_from(peer, &edge) {
        let peeked = first_bytes(worker, &stream, idle_timeout).await?;
        peer = timeout(HANDSHAKE_TIMEOUT, handshake::read_proxy_header(&mut stream, peeked, peer))
            .await
            .ok()??;
    }
    let Some(permit) = listeners.limits.admit(peer, &edge) else {
        listeners.limits.reject(stream, config.tls.is_some()).await;
        return None;
    };
    let peeked = first_bytes(worker, &stream, idle_timeout).await?;
    Some((config.establish(stream, peeked, peer, worker).await?, permit))
}

async fn first_bytes(worker: &WorkerState, stream: &TcpStream, idle_timeout: Duration) -> Option<Peeked> {
    // Most clients have sent their first bytes by now, and need no timer.
    if let Some(peeked) = Peeked::try_peek(stream) {
        return Some(peeked);
    }
    let drained = async {
        worker.draining.cancelled().await;
        tokio::time::sleep(FIRST_REQUEST_GRACE).await;
    };
    tokio::select! {
        biased;
        peeked = timeout(idle_timeout, Peeked::peek(stream)) => peeked.ok()?,
        () = drained => None,
    }
}
