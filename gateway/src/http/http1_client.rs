//! A client that speaks HTTP/1: how its responses are framed, and whether its connection is kept.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Method, StatusCode, Version};

use super::codec::{
    BodyLength, MAX_HEAD_BYTES, Parsed, ReceivedRequest, ResponseHead, may_have_body, parse_request,
    write_response_head,
};
use super::http1::{Encoder, HeadError, Http1Connection};
use super::peer::{Client, Frame, Peer};
use super::socket::Socket;
use super::{date, tcp};

/// A head that is a little over the limit is still read, so that its client can be told why it is refused.
const MAX_READ_HEAD_BYTES: usize = MAX_HEAD_BYTES + (8 << 10);

pub(crate) struct Http1Client<'a> {
    connection: Http1Connection,
    /// It turns false when the gateway begins to shut down.
    server_keeps_alive: &'a AtomicBool,
    /// It completes when the client leaves, and is `None` from then on. One serves all the connection's requests.
    disconnect: Option<BoxFuture<'static, ()>>,
    /// The method and version of the present request.
    method: Method,
    version: Version,
    client_keeps_alive: bool,
    /// Whether the present response has promised to keep the connection.
    keeps_alive: bool,
}

impl<'a> Http1Client<'a> {
    pub(crate) fn new(socket: Socket, server_keeps_alive: &'a AtomicBool) -> Self {
        let handle = socket.handle().clone();
        Self {
            connection: Http1Connection::new(socket),
            server_keeps_alive,
            disconnect: Some(async move { tcp::closed(handle.tcp()).await }.boxed()),
            method: Method::GET,
            version: Version::HTTP_11,
            client_keeps_alive: true,
            keeps_alive: false,
        }
    }

    pub(crate) fn poll_request(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Parsed<Box<ReceivedRequest>>, HeadError>> {
        let request = ready!(self.connection.poll_head(cx, MAX_READ_HEAD_BYTES, parse_request))?;
        self.method = request.head.method().clone();
        self.version = request.head.version();
        self.client_keeps_alive = request.keep_alive;
        self.keeps_alive = false;
        Poll::Ready(Ok(request))
    }

    /// Whether the first bytes of a request have come, but not its whole head.
    pub(crate) fn has_partial_request(&self) -> bool {
        self.connection.has_unparsed_input()
    }

    /// Queues a bare status for bytes that are no request. The connection must then be closed.
    pub(crate) fn reject(&mut self, status: StatusCode) -> io::Result<()> {
        let mut head = ResponseHead::new(status);
        head.fields.append("Cache-Control", b"no-store");
        self.method = Method::GET;
        self.client_keeps_alive = false;
        self.send_head(head, BodyLength::Empty)
    }

    /// Whether the last request and its response both ended cleanly, so that another may follow.
    pub(crate) fn is_reusable(&self) -> bool {
        self.keeps_alive && self.connection.is_write_done()
    }

    /// Whether the client may still be sending, although the connection is to be closed.
    pub(crate) fn may_send_more(&self) -> bool {
        let has_left = self.disconnect.is_none();
        let has_unread_input = !self.connection.is_read_done() || self.connection.has_unparsed_input();
        has_unread_input || self.client_keeps_alive && !has_left
    }

    pub(crate) fn into_socket(self) -> Socket {
        self.connection.into_socket()
    }
}

impl Peer for Http1Client<'_> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        self.connection.poll_frame(cx)
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.poll_ready(cx)
    }

    fn send_frame(&mut self, frame: Frame) -> io::Result<()> {
        self.connection.send_frame(frame)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.poll_flush(cx)
    }
}

impl Client for Http1Client<'_> {
    fn send_interim(&mut self, head: ResponseHead) -> io::Result<()> {
        if self.version == Version::HTTP_11 {
            write_response_head(&head, None, self.connection.start_message(Encoder::Done));
        }
        Ok(())
    }

    fn send_head(&mut self, head: ResponseHead, body: BodyLength) -> io::Result<()> {
        let date = date::now();
        let mut head = head;
        let (framing, encoder) = if !may_have_body(&self.method, head.status) {
            (None, Encoder::Done)
        } else if body == BodyLength::Unknown && self.version == Version::HTTP_10 {
            head.fields.remove("content-length");
            (None, Encoder::UntilClose)
        } else {
            (Some(body), Encoder::for_body(body))
        };
        // A client that is answered before it has sent its whole body may or may not send the rest. What comes next
        // on the connection could then be either.
        self.keeps_alive = self.client_keeps_alive
            && self.connection.is_read_done()
            && encoder != Encoder::UntilClose
            && self.server_keeps_alive.load(Ordering::Relaxed);

        head.fields.set("Date", &date);
        head.fields.set("Connection", if self.keeps_alive { b"keep-alive" } else { b"close" });
        write_response_head(&head, framing, self.connection.start_message(encoder));
        Ok(())
    }

    fn start_tunnel(&mut self, head: ResponseHead) -> io::Result<()> {
        write_response_head(&head, None, self.connection.start_message(Encoder::UntilClose));
        self.connection.start_tunnel();
        // A half-close is passed through a tunnel, so only a reset means that the client has left.
        let handle = self.connection.socket().handle().clone();
        self.disconnect = Some(async move { tcp::reset(handle.tcp()).await }.boxed());
        Ok(())
    }

    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(disconnect) = &mut self.disconnect {
            ready!(disconnect.poll_unpin(cx));
            self.disconnect = None;
        }
        Poll::Ready(())
    }

    /// The client sees the connection close before the end of the body's framing.
    fn abort(&mut self) {
        self.keeps_alive = false;
    }
}
