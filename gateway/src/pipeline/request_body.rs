//! A request's body on its way to the app: its limit, its filters, and the copy from which it can be sent again.

use bytes::Bytes;
use tidegate_plugin::Refusal;
use tidegate_plugin::chain::BodyFilters;
use tokio::sync::OwnedSemaphorePermit;

use super::exchange::Buffered;
use crate::http::Frame;
use crate::http::codec::BodyLength;

/// A longer body is never sent twice.
const MAX_REPLAY_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct RequestBody {
    /// How much has been read from the client, over all attempts.
    received_bytes: u64,
    /// All of those bytes, or none once the body cannot be sent again.
    copy: Vec<u8>,
    keeps_copy: bool,
    limit: Option<u64>,
    filters: BodyFilters,
    /// The share of the gateway's buffers that a body which was read ahead takes.
    _room: Option<OwnedSemaphorePermit>,
}

impl RequestBody {
    /// The first attempt then begins as a later one does, with what has been read.
    pub(super) fn after_reading_ahead(Buffered { bytes, room }: Buffered) -> Self {
        Self { received_bytes: bytes.len() as u64, copy: bytes.into(), _room: room, ..Self::default() }
    }

    /// Whether a body of this length is sure to fit the copy.
    pub(super) fn fits(length: BodyLength) -> bool {
        match length {
            BodyLength::Empty => true,
            BodyLength::Fixed(bytes) => bytes <= MAX_REPLAY_BYTES as u64,
            BodyLength::Unknown => false,
        }
    }

    /// Whether all that has been read from the client is still at hand.
    pub(super) fn is_replayable(&self) -> bool {
        self.copy.len() as u64 == self.received_bytes
    }

    pub(super) fn start_attempt(&mut self, filters: BodyFilters, limit: Option<u64>, keeps_copy: bool) {
        self.filters = filters;
        self.limit = limit;
        self.keeps_copy = keeps_copy;
    }

    /// The bytes of a tunnel have no limit and no filters.
    pub(super) fn start_tunnel(&mut self) {
        *self = Self::default();
    }

    /// What earlier attempts have read. The client gives the rest, and the body's end, as usual.
    pub(super) fn replay(&mut self) -> Result<Option<Frame>, Refusal> {
        if self.copy.is_empty() {
            return Ok(None);
        }
        let data = self.filters.filter(Bytes::copy_from_slice(&self.copy), false)?;
        Ok(Some(Frame { data, ..Frame::default() }))
    }

    /// Takes a frame from the client, and returns what the app gets for it.
    pub(super) fn pass(&mut self, frame: Frame) -> Result<Frame, Refusal> {
        if self.keeps_copy && self.is_replayable() && self.copy.len() + frame.data.len() <= MAX_REPLAY_BYTES {
            self.copy.extend_from_slice(&frame.data);
        } else if !frame.data.is_empty() {
            self.copy = Vec::new();
        }
        self.received_bytes += frame.data.len() as u64;
        if self.limit.is_some_and(|limit| self.received_bytes > limit) {
            return Err(Refusal::BODY_TOO_LARGE);
        }
        Ok(Frame { data: self.filters.filter(frame.data, frame.is_last)?, ..frame })
    }
}
