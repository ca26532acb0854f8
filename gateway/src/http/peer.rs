//! The two ends of a request, as the forwarding loop sees them.
//!
//! These are poll functions and not futures, because the loop reads from and writes to both peers at once. With
//! futures, each peer would have to be split into halves that share a lock.

use std::io;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;

use super::codec::{BodyLength, ResponseHead};

/// A piece of a body, without its framing.
#[derive(Debug, Default)]
pub(crate) struct Frame {
    pub(crate) data: Bytes,
    pub(crate) is_last: bool,
    /// Only the last frame can have trailers, and only HTTP/2 carries them.
    pub(crate) trailers: Option<Box<HeaderMap>>,
}

/// A client or an app: it sends one body and receives another.
pub(crate) trait Peer: Send {
    /// The next frame of the body that the peer sends. Malformed framing is [`io::ErrorKind::InvalidData`].
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Frame>>;

    /// Ready when [`Self::send_frame`] may be called. At most one frame is ever queued, which is the backpressure.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Queues a frame of the body that the peer receives.
    fn send_frame(&mut self, frame: Frame) -> io::Result<()>;

    /// Ready when all that is queued, heads included, has been handed to the connection.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
}

/// The peer that has sent a request and waits for its response.
pub(crate) trait Client: Peer {
    /// Queues a 1xx response other than 101, if the client can take one.
    fn send_interim(&mut self, head: ResponseHead) -> io::Result<()>;

    /// Queues the head of the final response. Frames follow unless `body` is empty.
    fn send_head(&mut self, head: ResponseHead, body: BodyLength) -> io::Result<()>;

    /// Queues the app's 101. From then on, frames carry the tunnel's bytes in both directions.
    fn start_tunnel(&mut self, head: ResponseHead) -> io::Result<()>;

    /// Ready once the client has left. It reads nothing, so a held request's body stays out of memory.
    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// Ends a response so that the client can tell that it is incomplete.
    fn abort(&mut self);

    /// Says whether the request is waiting, so that an HTTP/2 connection does not grow its windows meanwhile.
    fn set_held(&mut self, _is_held: bool) {}

    /// Ready if a waiting request has more of its body in memory than the gateway has room for.
    fn poll_overflow(&mut self, _cx: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

impl Frame {
    pub(crate) fn last(data: Bytes) -> Self {
        Self { data, is_last: true, trailers: None }
    }
}
