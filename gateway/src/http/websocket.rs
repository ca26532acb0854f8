//! Tracks the frames that an app sends on a WebSocket, because the gateway can add a close frame only between two.

use bytes::Bytes;

/// A close frame with the status 1001, "going away".
const GOING_AWAY: &[u8] = &[0x88, 2, 0x03, 0xe9];
const CLOSE: u8 = 8;

#[derive(Debug, Default)]
pub(crate) struct FrameTracker {
    /// The part of a frame's header that has come so far.
    header: Vec<u8>,
    payload_left: u64,
    closed: bool,
}

impl FrameTracker {
    pub(crate) fn observe(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.payload_left.min(bytes.len() as u64);
            self.payload_left -= skipped;
            let Some((&byte, rest)) = bytes[skipped as usize..].split_first() else { return };
            bytes = rest;
            self.header.push(byte);
            if let Some(length) = payload_length(&self.header) {
                self.closed |= self.header[0] & 0x0f == CLOSE;
                self.payload_left = length;
                self.header.clear();
            }
        }
    }

    /// The frame with which to close, unless the app has closed or is in the middle of a frame.
    pub(crate) fn close(&mut self) -> Option<Bytes> {
        let possible = self.header.is_empty() && self.payload_left == 0 && !self.closed;
        self.closed = true;
        possible.then(|| Bytes::from_static(GOING_AWAY))
    }
}

/// `None` until the header is whole. A server's frames have no mask.
fn payload_length(header: &[u8]) -> Option<u64> {
    let [_, first, extended @ ..] = header else { return None };
    match first & 0x7f {
        126 => extended.try_into().ok().map(|bytes| u16::from_be_bytes(bytes).into()),
        127 => extended.try_into().ok().map(u64::from_be_bytes),
        length => Some(length.into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(length: usize) -> Vec<u8> {
        let header = match length {
            0..126 => vec![0x82, length as u8],
            126..65536 => [&[0x82, 126][..], &(length as u16).to_be_bytes()].concat(),
            _ => [&[0x82, 127][..], &(length as u64).to_be_bytes()].concat(),
        };
        [header, vec![0x88; length]].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_close_goes_only_between_frames_however_they_are_cut_up(
            lengths in prop::collection::vec(select(&[0, 1, 125, 126, 65535, 65536][..]), 1..4),
            missing in prop::option::of(any::<Index>()),
            chunk in select(&[3, 7, 1000, 1 << 20][..]),
        ) {
            let mut stream: Vec<u8> = lengths.iter().flat_map(|&length| frame(length)).collect();
            if let Some(missing) = missing {
                let last = frame(lengths[lengths.len() - 1]).len();
                stream.truncate(stream.len() - 1 - missing.index(last - 1));
            }
            let mut frames = FrameTracker::default();
            for bytes in stream.chunks(chunk) {
                frames.observe(bytes);
            }
            prop_assert_eq!(frames.close().is_some(), missing.is_none());
        }
    }

    #[test]
    fn a_socket_is_closed_once() {
        let mut frames = FrameTracker::default();
        frames.observe(GOING_AWAY);
        assert_eq!(frames.close(), None);
    }
}
