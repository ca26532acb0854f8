//! Filters that see or change a body while it streams.

use bytes::Bytes;

use crate::refusal::Refusal;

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
