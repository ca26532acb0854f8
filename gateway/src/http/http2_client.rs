//! A client that speaks HTTP/2: one stream of its connection.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::header::{HOST, SEC_WEBSOCKET_KEY, UPGRADE};
use http::{Method, Response, StatusCode, Version};
use pingora_http::RequestHeader;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::codec::{BodyLength, Malformed, ResponseHead, content_length, names_one_host};
use super::date;
use super::http2::{Http2Body, announced_length, http2_headers, io_error};
use super::peer::{Client, Frame, Peer};
use super::stream_windows::{BULK_UPLOAD_BYTES, SMALL_WINDOW, StreamCounts};

/// A client that reads only after it has sent its whole body waits this long for a refusal.
const LINGER_TIMEOUT: Duration = Duration::from_millis(200);

pub(crate) struct Http2Client {
    respond: SendResponse<Bytes>,
    body: Http2Body,
    is_head_request: bool,
    /// Whether the final response has a status other than 2xx.
    is_refused: bool,
    received_bytes: usize,
    counts: Arc<StreamCounts>,
    /// Which of `counts` this stream is in.
    is_open: bool,
    is_held: bool,
    is_bulk_upload: bool,
    /// Taken while the request is held with more than the small window in memory.
    large_body_permit: Option<OwnedSemaphorePermit>,
}

impl Http2Client {
    pub(crate) fn new(
        method: &Method,
        body: RecvStream,
        respond: SendResponse<Bytes>,
        counts: Arc<StreamCounts>,
    ) -> Self {
        let mut is_open = false;
        counts.set(&counts.open, &mut is_open, true);
        Self {
            respond,
            body: Http2Body::receiving(body),
            is_head_request: method == Method::HEAD,
            is_refused: false,
            received_bytes: 0,
            counts,
            is_open,
            is_held: false,
            is_bulk_upload: false,
            large_body_permit: None,
        }
    }

    /// Checks the stream's head, and returns the length of its body.
    ///
    /// A WebSocket's `CONNECT` (RFC 8441) becomes the `GET` with `Upgrade` that an HTTP/1.1 client would have sent,
    /// so that rules, plugins and the app treat the two alike.
    pub(crate) fn check_request(&self, head: &mut RequestHeader) -> Result<BodyLength, Malformed> {
        let protocol = head.extensions_mut().remove::<h2::ext::Protocol>();
        if let Some(protocol) = &protocol {
            head.set_method(Method::GET);
            let key = BASE64_STANDARD.encode(rand::random::<[u8; 16]>());
            let mut edited = head.insert_header(UPGRADE, protocol.as_str());
            if protocol.as_str().eq_ignore_ascii_case("websocket") {
                edited = edited.and(head.insert_header(SEC_WEBSOCKET_KEY, key));
            }
            edited.map_err(|_| Malformed::new("the protocol is not valid"))?;
        }
        let has_host = head.uri.authority().is_some() || head.headers.contains_key(HOST);
        if !has_host || !names_one_host(head, &head.headers) {
            return Err(Malformed::new("the host is missing or ambiguous"));
        }
        let length = content_length(&head.headers)?;
        if protocol.is_some() || self.body.is_read_done() {
            return Ok(BodyLength::Empty);
        }
        Ok(length.map_or(BodyLength::Unknown, BodyLength::Fixed))
    }

    /// Answers a stream that is no valid request with a bare status.
    pub(crate) fn reject(mut self, status: StatusCode) {
        let mut response = Response::new(());
        *response.status_mut() = status;
        self.respond.send_response(response, true).ok();
    }

    /// Whether the request was refused before its whole body had come.
    pub(crate) fn should_linger(&self) -> bool {
        self.is_refused && !self.body.is_read_done()
    }

    /// Gives a client whose upload was refused time to read the response. Dropping the stream resets it, and some
    /// clients, such as curl 7.88, discard a response that comes together with a reset.
    pub(crate) async fn linger(&mut self) {
        self.set_bulk_upload(false);
        if let Some(upload) = &mut self.body.receiver {
            // The window is not given back, so the client can send no more than it already may.
            let discard = async { while let Some(Ok(_)) = upload.data().await {} };
            timeout(LINGER_TIMEOUT, discard).await.ok();
        }
    }

    fn set_bulk_upload(&mut self, is_bulk_upload: bool) {
        self.counts.set(&self.counts.bulk_uploads, &mut self.is_bulk_upload, is_bulk_upload);
    }
}

impl Peer for Http2Client {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        let frame = ready!(self.body.poll_frame(cx))?;
        self.received_bytes = self.received_bytes.saturating_add(frame.data.len());
        self.set_bulk_upload(self.received_bytes >= BULK_UPLOAD_BYTES && !frame.is_last);
        // Trailers would reach the app without passing the checks and edits that headers get.
        Poll::Ready(Ok(Frame { trailers: None, ..frame }))
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.body.poll_ready(cx)
    }

    fn send_frame(&mut self, frame: Frame) -> io::Result<()> {
        self.body.send_frame(frame)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.body.poll_flush(cx)
    }
}

impl Client for Http2Client {
    fn send_interim(&mut self, head: ResponseHead) -> io::Result<()> {
        self.respond.send_informational(into_response(head, BodyLength::Unknown)?).map_err(io_error)
    }

    fn send_head(&mut self, head: ResponseHead, body: BodyLength) -> io::Result<()> {
        self.is_refused = !head.status.is_success();
        // Only these may announce a length that they do not have.
        let describes_another_body = self.is_head_request || head.status == StatusCode::NOT_MODIFIED;
        let announced = if describes_another_body { body } else { announced_length(&head.fields, body) };
        let date = date::now();
        let mut head = head;
        head.fields.set("date", &date);
        let response = into_response(head, announced)?;
        let sender = self.respond.send_response(response, body == BodyLength::Empty).map_err(io_error)?;
        self.body.start_sending(sender, body);
        Ok(())
    }

    fn start_tunnel(&mut self, mut head: ResponseHead) -> io::Result<()> {
        head.status = StatusCode::OK;
        head.fields.remove("sec-websocket-accept");
        self.send_head(head, BodyLength::Unknown)
    }

    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let reset = match &mut self.body.sender {
            Some(sender) => sender.poll_reset(cx),
            None => self.respond.poll_reset(cx),
        };
        reset.map(|_| ())
    }

    fn abort(&mut self) {
        self.respond.send_reset(Reason::INTERNAL_ERROR);
    }

    fn set_held(&mut self, is_held: bool) {
        self.counts.set(&self.counts.held, &mut self.is_held, is_held);
        self.large_body_permit = None;
    }

    fn poll_overflow(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (Some(receiver), None) = (&mut self.body.receiver, &self.large_body_permit) else {
            return Poll::Pending;
        };
        // This takes no data, but has the task woken when more comes. A request's trailers are dropped anyway.
        let _trailers = receiver.poll_trailers(cx);
        if receiver.flow_control().used_capacity() <= SMALL_WINDOW as usize {
            return Poll::Pending;
        }
        self.large_body_permit = self.counts.large_held_bodies.clone().try_acquire_owned().ok();
        if self.large_body_permit.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl Drop for Http2Client {
    fn drop(&mut self) {
        self.set_held(false);
        self.set_bulk_upload(false);
        self.counts.set(&self.counts.open, &mut self.is_open, false);
    }
}

fn into_response(head: ResponseHead, body: BodyLength) -> io::Result<Response<()>> {
    let mut response = Response::new(());
    *response.status_mut() = head.status;
    *response.version_mut() = Version::HTTP_2;
    *response.headers_mut() = http2_headers(head.fields, body).map_err(io::Error::other)?;
    Ok(response)
}
