//! The bodies of one HTTP/2 stream in either role, under flow control.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::uri::{PathAndQuery, Scheme, Uri};
use http::{HeaderMap, Request, Version};

use super::codec::{BodyLength, Fields, Headers, REQUEST_ID, RequestHead};
use super::hop_by_hop::CONNECTION_SPECIFIC;
use super::peer::{Frame, Peer};

/// A last frame up to this size is queued without waiting for the peer's window, so that a small message leaves in
/// the same write as its head.
const MAX_EAGER_BYTES: usize = 16 << 10;

/// Each half is `None` until the head of its direction has passed.
#[derive(Default)]
pub(crate) struct Http2Body {
    pub(crate) receiver: Option<RecvStream>,
    pub(crate) sender: Option<SendStream<Bytes>>,
    /// What the peer's window has had no room for yet.
    queued: Option<Frame>,
    has_sent_end: bool,
}

impl Http2Body {
    pub(crate) fn receiving(receiver: RecvStream) -> Self {
        Self { receiver: Some(receiver), ..Self::default() }
    }

    /// Takes the half that sending a head has returned.
    pub(crate) fn start_sending(&mut self, sender: SendStream<Bytes>, body: BodyLength) {
        self.sender = Some(sender);
        self.has_sent_end = body == BodyLength::Empty;
    }

    /// Whether both directions have ended, so that dropping the stream does not reset it.
    pub(crate) fn is_done(&self) -> bool {
        self.has_sent_end && self.is_read_done()
    }

    /// Whether the body that the peer sends has been read to its end.
    pub(crate) fn is_read_done(&self) -> bool {
        self.receiver.as_ref().is_some_and(RecvStream::is_end_stream)
    }

    fn poll_send_queued(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (Some(frame), Some(sender)) = (&mut self.queued, &mut self.sender) else {
            return Poll::Ready(Ok(()));
        };
        while frame.data.len() > if frame.is_last { MAX_EAGER_BYTES } else { 0 } {
            sender.reserve_capacity(frame.data.len());
            let room = sender.capacity().min(frame.data.len());
            if room > 0 {
                sender.send_data(frame.data.split_to(room), false).map_err(io_error)?;
            } else {
                let closed = || io::Error::from(io::ErrorKind::BrokenPipe);
                ready!(sender.poll_capacity(cx)).ok_or_else(closed)?.map_err(io_error)?;
            }
        }
        if let Some(Frame { data, is_last: true, trailers }) = self.queued.take() {
            if !data.is_empty() || trailers.is_none() {
                sender.send_data(data, trailers.is_none()).map_err(io_error)?;
            }
            if let Some(trailers) = trailers {
                sender.send_trailers(*trailers).map_err(io_error)?;
            }
            self.has_sent_end = true;
        }
        Poll::Ready(Ok(()))
    }
}

impl Peer for Http2Body {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        let Some(receiver) = &mut self.receiver else { return Poll::Pending };
        if let Some(data) = ready!(receiver.poll_data(cx)).transpose().map_err(io_error)? {
            // The next frame is read only once this one has been passed on, so the window still bounds memory.
            receiver.flow_control().release_capacity(data.len()).map_err(io_error)?;
            return Poll::Ready(Ok(Frame { data, is_last: receiver.is_end_stream(), trailers: None }));
        }
        let trailers = ready!(receiver.poll_trailers(cx)).map_err(io_error)?;
        Poll::Ready(Ok(Frame { data: Bytes::new(), is_last: true, trailers: trailers.map(Box::new) }))
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send_queued(cx)
    }

    fn send_frame(&mut self, frame: Frame) -> io::Result<()> {
        self.queued = Some(frame);
        Ok(())
    }

    /// It fails if the peer has reset the stream, which is how a peer says that it wants no more of the body.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send_queued(cx))?;
        if !self.has_sent_end
            && let Some(sender) = &mut self.sender
            && let Poll::Ready(reason) = sender.poll_reset(cx)
        {
            return Poll::Ready(Err(io_error(reason.unwrap_or(Reason::CANCEL).into())));
        }
        Poll::Ready(Ok(()))
    }
}

/// Turns the head that an app is to get into HTTP/2's form, which has the host in the URI.
pub(crate) fn prepare_http2_request(
    RequestHead { request_line, mut fields }: RequestHead,
    body: BodyLength,
    scheme: Scheme,
) -> Result<Request<()>, http::Error> {
    let mut uri = request_line.uri.clone().into_parts();
    if let Some(host) = fields.first_of("host") {
        uri.authority = Some(host.try_into()?);
    }
    uri.scheme = Some(scheme);
    uri.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
    fields.remove("host");

    let mut request = Request::new(());
    *request.method_mut() = request_line.method.clone();
    *request.uri_mut() = Uri::from_parts(uri)?;
    *request.version_mut() = Version::HTTP_2;
    let announced = announced_length(&fields, body);
    *request.headers_mut() = http2_headers(fields, announced)?;
    // It is never repeated, and would only push other headers out of the compression table.
    if let Some(id) = request.headers_mut().get_mut(REQUEST_ID) {
        id.set_sensitive(true);
    }
    Ok(request)
}

/// A message without a body keeps its `Content-Length` if it has one, but the value must then be 0.
pub(super) fn announced_length(fields: &Fields, body: BodyLength) -> BodyLength {
    if body == BodyLength::Empty && fields.has("content-length") { BodyLength::Fixed(0) } else { body }
}

/// Makes `Content-Length` agree with the body, and leaves out the headers that HTTP/2 forbids.
pub(super) fn http2_headers(fields: Fields, body: BodyLength) -> Result<HeaderMap, http::Error> {
    let mut digits = itoa::Buffer::new();
    let mut fields = fields;
    fields
        .remove_if(|field| field.is_any(CONNECTION_SPECIFIC) || field.is("te") && field.value != b"trailers");
    match body {
        BodyLength::Empty => {}
        BodyLength::Fixed(length) => fields.set("content-length", digits.format(length).as_bytes()),
        BodyLength::Unknown => fields.remove("content-length"),
    }
    fields.to_header_map()
}

pub(crate) fn io_error(error: h2::Error) -> io::Error {
    io::Error::other(error)
}

/// The inverse of [`io_error`].
pub(crate) fn h2_cause(error: &io::Error) -> Option<&h2::Error> {
    error.get_ref()?.downcast_ref()
}
