//! One client connection, from its first byte to its last request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use pingora_core::apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp};
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::server::{H2Options, default_h2_options};
use pingora_core::server::ShutdownWatch;
use pingora_error::ErrorType;
use tokio::net::TcpStream;

use super::connection_limit::{self, ConnectionPermit};
use super::handshake::{ConnectionInfo, ListenerConfig};
use super::in_flight::InFlightGuard;
use super::{Socket, watchdog};
use crate::pipeline::{Lanes, MAX_HEAD_BYTES, Reuse, Unread, http1_session};

const H2_STREAMS: u32 = 100;
/// As much of its body as a held HTTP/2 request can have in memory. It must fit Pingora's buffer for
/// retries, where the direct lane gathers it.
const H2_STREAM_WINDOW: u32 = 64 << 10;

/// The streams of one HTTP/2 connection.
struct Streams {
    lanes: Arc<Lanes>,
    door: ConnectionInfo,
    options: HttpServerOptions,
}

/// A connection on its way to a worker.
pub(crate) struct Accepted {
    pub(crate) stream: std::net::TcpStream,
    pub(crate) peer: SocketAddr,
    pub(crate) idle_timeout: Duration,
}

pub(crate) async fn serve(
    lanes: Arc<Lanes>,
    entrance: ListenerConfig,
    Accepted { stream, peer, idle_timeout }: Accepted,
    unsettled: InFlightGuard,
) -> Option<()> {
    let mut stream = TcpStream::from_std(stream).ok()?;
    let opening = || async {
        lanes.shared.await_first_table().await;
        watchdog::await_request(idle_timeout);
        let settings = lanes.shared.settings.load_full();
        let peer = entrance.peer(&mut stream, peer.ip().to_canonical(), &settings.edge).await?;
        let Some(guest) = ConnectionPermit::admit(peer, &settings.edge) else {
            connection_limit::reject(stream, entrance.tls.is_some()).await;
            return None;
        };
        Some((entrance.open(stream, peer).await?, guest))
    };
    let ((socket, door, is_h2), _guest) = watchdog::supervise(opening).await??;
    if is_h2 {
        let mut options = HttpServerOptions::default();
        options.h2c = true;
        options.h2_idle_timeout = Some(idle_timeout);
        let goodbye = lanes.goodbye.clone();
        Arc::new(Streams { lanes, door, options }).process_new(Box::new(socket), &goodbye).await.map(drop)
    } else {
        watchdog::supervise(|| serve_h1(&lanes, &door, Box::new(socket), idle_timeout, unsettled)).await?
    }
}

async fn serve_h1(
    lanes: &Lanes,
    door: &ConnectionInfo,
    socket: Box<Socket>,
    idle_timeout: Duration,
    unsettled: InFlightGuard,
) -> Option<()> {
    let (mut next, mut unsettled) = (Reuse { socket, unread: None }, Some(unsettled));
    loop {
        let Reuse { mut socket, unread } = next;
        watchdog::await_request(idle_timeout);
        let start = match unread {
            Some(pipelined) => pipelined,
            None => Unread::Bytes(socket.first_bytes().await?),
        };
        let mut arrived = 0;
        if let Unread::Bytes(bytes) = &start {
            watchdog::saw_request_bytes();
            arrived = bytes.len();
        }
        let session = read_head(socket, start).await?;
        next = lanes.serve(session, door, arrived).await?;
        unsettled.take();
    }
}

async fn read_head(socket: Box<Socket>, start: Unread) -> Option<ServerSession> {
    socket.allow(MAX_HEAD_BYTES);
    let mut session = http1_session(socket, start);
    let read = session.read_request().await;
    let is_too_long = Socket::of(&session)?.allow(usize::MAX) == 0;
    let status = match read {
        Ok(has_request) => return has_request.then_some(session),
        Err(_) if is_too_long => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        Err(error) if *error.etype() == ErrorType::InvalidHTTPHeader => StatusCode::BAD_REQUEST,
        Err(_) => return None,
    };
    Box::pin(crate::pipeline::reject(session, status)).await;
    None
}

/// Pingora runs an HTTP/2 connection, and calls this for each stream.
#[async_trait]
impl HttpServerApp for Streams {
    async fn process_new_http(
        self: &Arc<Self>,
        session: ServerSession,
        _: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        watchdog::supervise(|| self.lanes.serve(session, &self.door, 0)).await;
        None
    }

    fn h2_options(&self) -> Option<H2Options> {
        let mut options = default_h2_options();
        options.max_concurrent_streams(H2_STREAMS).initial_window_size(H2_STREAM_WINDOW);
        // With room for every stream's window, held uploads cannot block the others.
        options.initial_connection_window_size(2 * H2_STREAMS * H2_STREAM_WINDOW);
        Some(options)
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }
}
