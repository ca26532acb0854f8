//! One client connection, from its first byte until it is handed to the loop of its HTTP version or to the TCP proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::close::{close, reset};
use super::connection_limit::ConnectionPermit;
use super::handshake::{self, Addresses, Established, HANDSHAKE_TIMEOUT, ListenerConfig, Peeked};
use super::in_flight::InFlightGuard;
use super::state::{FIRST_REQUEST_GRACE, WorkerState};
use super::{http1, http2, tls};
use crate::http::{CoalescedWriter, Socket};
use crate::tcp::{Ending, TcpClient};

/// How long a TCP port waits for a trusted peer's PROXY protocol header. A peer that has none may be waiting for the
/// server to speak first.
const PROXY_HEADER_WAIT: Duration = Duration::from_secs(1);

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
    match established {
        Established::Http { socket, info, is_http2: false } => {
            http1::serve(worker, socket, &info, idle_timeout).await
        }
        Established::Http { socket, info, is_http2: true } => {
            Box::pin(http2::serve(worker.clone(), socket, info, idle_timeout, in_flight)).await;
        }
        Established::Tcp(client) => Box::pin(serve_tcp(worker, client)).await,
    }
}

async fn open(worker: &WorkerState, accepted: Accepted) -> Option<(Established, ConnectionPermit)> {
    let Accepted { stream, peer, config, idle_timeout } = accepted;
    let (mut stream, mut addresses) = (TcpStream::from_std(stream).ok()?, Addresses::from_peer(peer));
    let (listeners, listener) = (&worker.listeners, config.listener);
    listeners.until_configured().await;
    let edge = listeners.edge.load_full();

    if config.takes_proxy_header_from(addresses.source.ip(), &edge) {
        let wait = if listener.is_tcp() { PROXY_HEADER_WAIT } else { idle_timeout };
        match first_bytes(worker, &stream, wait).await {
            Some(peeked) => {
                let read = handshake::read_proxy_header(&mut stream, peeked, addresses);
                addresses = timeout(HANDSHAKE_TIMEOUT, read).await.ok()??;
            }
            None if listener.is_tcp() => {}
            None => return None,
        }
    }
    let Some(permit) = listeners.limits.admit(addresses.source.ip(), &edge) else {
        listeners.limits.reject(stream, config.is_plain_http()).await;
        return None;
    };
    if listener.is_tcp() {
        let socket = Socket::Plain(CoalescedWriter::new(stream));
        return Some((Established::tcp(socket, listener, addresses, None, Vec::new()).ok()?, permit));
    }
    let peeked = first_bytes(worker, &stream, idle_timeout).await?;
    let established = match &config.tls {
        Some(configs) => Box::pin(tls::accept(worker, listener, configs, stream, addresses)).await,
        None => Established::plain_http(stream, peeked, listener, addresses.source.ip()).await,
    };
    Some((established?, permit))
}

/// A drain does not end the connection, since nothing tells the gateway when it is between two requests.
async fn serve_tcp(worker: &WorkerState, mut client: Box<TcpClient>) {
    let is_draining = || worker.draining.is_cancelled();
    match worker.tcp.serve(&mut client).await {
        Ending::Close => Box::pin(close(client.socket, false, is_draining)).await,
        Ending::Reset => Box::pin(reset(client.socket, is_draining)).await,
    }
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
