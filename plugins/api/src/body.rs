//! How plugins see a body: whole, or through filters while it streams.

use bytes::Bytes;

use crate::refusal::Refusal;

/// A request's whole body, for a plugin that has asked for it in [`reads_body_up_to`](crate::Plugin::reads_body_up_to).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BufferedBody(pub Bytes);

impl BufferedBody {
    /// Wraps a body.
    pub fn new(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

/// Filters one body, chunk by chunk.
pub trait BodyFilter: Send {
    /// Returns what is passed on in place of `chunk`. The last chunk may be empty, and never comes if the body is
    /// cut short.
    ///
    /// A refusal is sent to the client if its response has not begun. Otherwise the response is aborted.
    fn filter(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, Refusal>;

    /// Whether the output may differ from the input in length. If so, the gateway removes `Content-Length`.
    fn changes_length(&self) -> bool {
        true
    }
}
