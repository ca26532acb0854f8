//! An HTTP/2 connection to an instance, and one request's stream on it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use http::{Request, Response};

use crate::http::codec::BodyLength;
use crate::http::{Http2Body, MAX_STREAMS, Socket, SocketHandle, io_error, tcp};

/// As much of a response as waits in memory for a slow client.
const STREAM_WINDOW: u32 = 1 << 20;
/// As for an HTTP/1 app.
pub(super) const MAX_RESPONSE_HEAD_BYTES: usize = 1 << 20;
/// How long what is sent on a shared connection may go unacknowledged.
const DEAD_PEER_TIMEOUT: Duration = Duration::from_secs(5);

/// Each stream holds a reference to it, so the count of references is the count of streams.
pub(super) struct Http2Connection {
    sender: SendRequest<Bytes>,
    socket: SocketHandle,
    is_shared: AtomicBool,
    /// Servers close a connection on which too many streams are cancelled, so it takes no more after the first.
    has_cancelled_stream: AtomicBool,
}

pub(super) struct Http2Stream {
    pub(super) body: Http2Body,
    response: Option<ResponseFuture>,
    pub(super) connection: Arc<Http2Connection>,
}

impl Http2Connection {
    pub(super) async fn handshake(socket: Socket) -> io::Result<Self> {
        let handle = socket.handle().clone();
        let handshake = h2::client::Builder::new()
            .enable_push(false)
            .max_header_list_size(MAX_RESPONSE_HEAD_BYTES as u32)
            // The app's own limit applies once its settings have come.
            .initial_max_send_streams(1)
            .initial_window_size(STREAM_WINDOW)
            // With room for every stream's window, one stalled response cannot block the others.
            .initial_connection_window_size(2 * MAX_STREAMS * STREAM_WINDOW)
            .handshake(socket);
        let (sender, connection) = handshake.await.map_err(io_error)?;
        // The task ends when the last sender and stream are dropped. Its errors reach the streams.
        tokio::spawn(connection);
        Ok(Self { sender, socket: handle, is_shared: false.into(), has_cancelled_stream: false.into() })
    }

    pub(super) fn takes_streams(&self) -> bool {
        let is_open = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(is_open, Poll::Ready(Ok(()))) && !self.has_cancelled_stream.load(Relaxed)
    }

    /// Returns the connection if it has room for one more stream. The count of references includes that stream
    /// already, because `self` is the reference that it will hold.
    pub(super) fn share(self: Arc<Self>) -> Option<Arc<Self>> {
        let max_streams = self.sender.current_max_send_streams().min(MAX_STREAMS as usize);
        if Arc::strong_count(&self) > max_streams || !self.takes_streams() {
            return None;
        }
        // A shared connection may never be idle. If its node died, new requests would join it and hang, instead of
        // failing to connect and going to another instance.
        if !self.is_shared.swap(true, Relaxed) {
            tcp::set_user_timeout(self.socket.tcp(), DEAD_PEER_TIMEOUT);
        }
        Some(self)
    }
}

impl Http2Stream {
    pub(super) fn new(connection: Arc<Http2Connection>) -> Self {
        Self { body: Http2Body::default(), response: None, connection }
    }

    pub(super) fn send_head(&mut self, request: Request<()>, body: BodyLength) -> io::Result<()> {
        let sent = self.connection.sender.clone().send_request(request, body == BodyLength::Empty);
        let (response, sender) = sent.map_err(io_error)?;
        self.response = Some(response);
        self.body.start_sending(sender, body);
        Ok(())
    }

    /// The next interim response, or else the final one.
    pub(super) fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Response<()>>> {
        let Some(response) = &mut self.response else { return Poll::Pending };
        if let Some(interim) = ready!(response.poll_informational(cx)) {
            return Poll::Ready(interim.map_err(io_error));
        }
        let (head, receiver) = ready!(std::pin::Pin::new(response).poll(cx)).map_err(io_error)?.into_parts();
        self.response = None;
        self.body.receiver = Some(receiver);
        Poll::Ready(Ok(Response::from_parts(head, ())))
    }
}

impl Drop for Http2Stream {
    fn drop(&mut self) {
        if !self.body.is_done() {
            self.connection.has_cancelled_stream.store(true, Relaxed);
        }
    }
}
