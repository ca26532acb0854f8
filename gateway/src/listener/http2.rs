//! An HTTP/2 connection: each stream is a request, in a task of its own.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::{Connection, SendResponse};
use http::{Method, StatusCode};
use pingora_http::RequestHeader;
use tokio::time::{Instant, timeout};

use super::close::{Delivery, close};
use super::handshake::HANDSHAKE_TIMEOUT;
use super::in_flight::InFlightGuard;
use super::state::WorkerState;
use crate::http::codec::{MAX_HEAD_BYTES, ReceivedRequest};
use crate::http::{Http2Client, MAX_STREAMS, Socket, StreamCounts, Timer, Windows};
use crate::pipeline::{ConnectionInfo, Request};

/// After this many malformed requests the connection is closed, which bounds the work that they can cause.
const MAX_MALFORMED_REQUESTS: u32 = 32;
/// How often a closing connection is checked. It is also how long an idle client has to answer the GOAWAY.
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What the tasks of a connection's streams share. A drain waits for the last of them.
struct Shared {
    worker: Arc<WorkerState>,
    info: ConnectionInfo,
    _in_flight: InFlightGuard,
}

struct Driver<'s> {
    connection: Connection<&'s mut Socket, Bytes>,
    shared: Arc<Shared>,
    streams: Arc<StreamCounts>,
    windows: Windows,
    malformed_requests: u32,
}

pub(super) async fn serve(
    worker: Arc<WorkerState>,
    mut socket: Socket,
    info: ConnectionInfo,
    idle_timeout: Duration,
    in_flight: InFlightGuard,
) {
    let shared = Arc::new(Shared { worker, info, _in_flight: in_flight });
    let handle = socket.handle().clone();
    let handshake = h2::server::Builder::new()
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_window_size(Windows::INITIAL.stream)
        .initial_connection_window_size(Windows::INITIAL.connection())
        .enable_connect_protocol()
        .handshake(&mut socket);
    let Ok(Ok(connection)) = timeout(HANDSHAKE_TIMEOUT, handshake).await else { return };
    let streams = Arc::new(StreamCounts::new(shared.worker.listeners.large_held_bodies.clone()));
    let windows = Windows::INITIAL;
    let mut driver = Driver { connection, shared: shared.clone(), streams, windows, malformed_requests: 0 };

    if driver.serve_until_idle_or_draining(idle_timeout).await {
        driver.go_away(Delivery::watch(handle)).await;
    }
    drop(driver);
    // The client may still be sending window updates for the last response.
    close(socket, true, || shared.worker.draining.is_cancelled()).await;
}

impl Driver<'_> {
    /// Returns false if the connection has ended instead.
    async fn serve_until_idle_or_draining(&mut self, idle_timeout: Duration) -> bool {
        let worker = self.shared.worker.clone();
        let mut draining = pin!(worker.draining.cancelled());
        let (mut timer, mut idle_deadline) = (Timer::default(), None);
        poll_fn(|cx| {
            if self.poll_streams(cx).is_ready() {
                return Poll::Ready(false);
            }
            if draining.as_mut().poll(cx).is_ready() {
                return Poll::Ready(true);
            }
            if !self.streams.is_idle() {
                idle_deadline = None;
                return Poll::Pending;
            }
            let deadline = *idle_deadline.get_or_insert_with(|| Instant::now() + idle_timeout);
            timer.poll_until(cx, deadline).map(|()| true)
        })
        .await
    }

    /// Sends GOAWAY, and goes on until the client has all its responses. A request's task ends when its response is
    /// queued, which can be long before a slow client has it.
    async fn go_away(&mut self, mut delivery: Delivery) {
        self.connection.graceful_shutdown();
        while timeout(CLOSE_CHECK_INTERVAL, poll_fn(|cx| self.poll_streams(cx))).await.is_err() {
            if !self.streams.is_idle() {
                // Running requests have deadlines of their own.
                delivery.restart();
            } else if !self.connection.has_streams() && delivery.is_complete()
                || delivery.is_stalled(self.shared.worker.draining.is_cancelled())
            {
                return;
            }
        }
    }

    /// Does the connection's I/O and starts its new streams. Ready when the connection has ended.
    fn poll_streams(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.streams.register(cx.waker());
        while self.malformed_requests < MAX_MALFORMED_REQUESTS {
            match self.connection.poll_accept(cx) {
                Poll::Ready(Some(Ok((request, respond)))) => self.start_stream(request, respond),
                Poll::Ready(Some(Err(_)) | None) => break,
                // New windows are sent when the connection is polled again.
                Poll::Pending if self.grow_windows() => {}
                Poll::Pending => return Poll::Pending,
            }
        }
        Poll::Ready(())
    }

    /// Returns whether the windows have grown. They cannot while the client has yet to acknowledge the last change.
    fn grow_windows(&mut self) -> bool {
        let Some(windows) = self.streams.grown_windows(self.windows) else { return false };
        if self.connection.set_initial_window_size(windows.stream).is_err() {
            return false;
        }
        self.connection.set_target_window_size(windows.connection());
        self.windows = windows;
        true
    }

    fn start_stream(&mut self, request: http::Request<RecvStream>, respond: SendResponse<Bytes>) {
        let (head, body) = request.into_parts();
        let mut head = RequestHeader::from(head);
        let mut client = Http2Client::new(&head.method, body, respond, self.streams.clone());
        let body = match client.check_request(&mut head) {
            Ok(_) if head.method == Method::CONNECT => return client.reject(StatusCode::METHOD_NOT_ALLOWED),
            Ok(body) => body,
            Err(malformed) => {
                self.malformed_requests += 1;
                return client.reject(malformed.status);
            }
        };
        let shared = self.shared.clone();
        let request = Request { head: ReceivedRequest::new(head), head_bytes: 0, body };
        // Tokio moves a task's future several times, so the large part is boxed inside it.
        tokio::spawn(async move {
            Box::pin(shared.worker.pipeline.serve(request, &mut client, &shared.info, &mut Timer::default()))
                .await;
            if client.should_linger() {
                Box::pin(client.linger()).await;
            }
        });
    }
}
