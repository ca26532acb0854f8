//! Takes a body out of the bytes of an HTTP/1 connection, however they are cut up.

use bytes::{Buf, Bytes, BytesMut};

use super::framing::{BodyLength, Malformed};

/// The limit on a chunk's size line, with its extensions.
const MAX_SIZE_LINE_BYTES: u32 = 4 << 10;
const MAX_TRAILER_BYTES: u32 = 64 << 10;
/// A chunk of this size or more is passed on without a copy.
const MIN_UNJOINED_BYTES: usize = 4 << 10;

/// Decodes one body. Chunk extensions and trailers are checked and dropped.
#[derive(Clone, Debug)]
pub(crate) enum Decoder {
    /// This many bytes are still to come.
    Fixed(u64),
    Chunked(Chunked),
    /// The body ends when the connection does, as in a tunnel or a response without a length.
    UntilClose,
}

#[derive(Clone, Debug)]
pub(crate) struct Chunked {
    state: State,
    /// The bytes of the present chunk that are still to come.
    remaining: u64,
    /// How many more bytes the present size line, or the trailers, may have.
    allowance: u32,
}

/// What the next byte is expected to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    FirstDigit,
    Digit,
    Whitespace,
    Extension,
    SizeLf,
    Data,
    DataCr,
    DataLf,
    TrailerStart,
    Trailer,
    TrailerLf,
    FinalLf,
    Done,
}

impl Decoder {
    pub(crate) const EMPTY: Self = Self::Fixed(0);
    pub(super) const CHUNKED: Self = Self::Chunked(Chunked::START);

    /// The length of what is still to be decoded.
    pub(crate) fn length(&self) -> BodyLength {
        match self {
            Self::Fixed(0) => BodyLength::Empty,
            Self::Fixed(length) => BodyLength::Fixed(*length),
            Self::Chunked(_) | Self::UntilClose => BodyLength::Unknown,
        }
    }

    pub(crate) fn is_done(&self) -> bool {
        matches!(self, Self::Fixed(0) | Self::Chunked(Chunked { state: State::Done, .. }))
    }

    /// Takes the next piece of the body from `input`. It is empty only if the body is done or `input` is used up.
    pub(crate) fn decode(&mut self, input: &mut Bytes) -> Result<Bytes, Malformed> {
        match self {
            Self::Fixed(remaining) => Ok(take(input, remaining)),
            Self::Chunked(chunked) => chunked.decode(input),
            Self::UntilClose => Ok(std::mem::take(input)),
        }
    }
}

impl Chunked {
    const START: Self = Self { state: State::FirstDigit, remaining: 0, allowance: MAX_SIZE_LINE_BYTES };

    /// Small chunks that have arrived together are joined. Each piece is a frame to an HTTP/2 peer and costs hundreds
    /// of bytes while it is queued, so a body of one-byte chunks would otherwise fill memory and stall the worker.
    fn decode(&mut self, input: &mut Bytes) -> Result<Bytes, Malformed> {
        let first = self.decode_one(input)?;
        if first.len() >= MIN_UNJOINED_BYTES || !self.has_data(input) {
            return Ok(first);
        }
        let mut joined = BytesMut::from(&first[..]);
        while self.has_data(input) {
            joined.extend_from_slice(&self.decode_one(input)?);
        }
        Ok(joined.freeze())
    }

    fn has_data(&self, input: &Bytes) -> bool {
        self.state == State::Data && !input.is_empty()
    }

    /// Takes what `input` has of one chunk.
    fn decode_one(&mut self, input: &mut Bytes) -> Result<Bytes, Malformed> {
        self.skip_framing(input)?;
        if self.state != State::Data {
            return Ok(Bytes::new());
        }
        let data = take(input, &mut self.remaining);
        if self.remaining == 0 {
            self.state = State::DataCr;
            // Reading on lets the last piece of data and the end of the body travel together.
            self.skip_framing(input)?;
        }
        Ok(data)
    }

    fn skip_framing(&mut self, input: &mut Bytes) -> Result<(), Malformed> {
        while !matches!(self.state, State::Data | State::Done) && input.has_remaining() {
            self.state = self.next_state(input.get_u8())?;
        }
        Ok(())
    }

    /// Lines must end with CRLF. Parsers differ on a bare LF, so it is refused.
    fn next_state(&mut self, byte: u8) -> Result<State, Malformed> {
        use State::*;
        if !matches!(self.state, DataCr | DataLf) {
            self.allowance =
                self.allowance.checked_sub(1).ok_or(Malformed::new("a chunk's framing is too long"))?;
        }
        let is_text = byte == b'\t' || !byte.is_ascii_control();
        Ok(match (self.state, byte) {
            (FirstDigit | Digit, _) if let Some(digit) = char::from(byte).to_digit(16) => {
                if self.remaining > i64::MAX as u64 / 16 {
                    return Err(Malformed::new("a chunk is too large"));
                }
                self.remaining = self.remaining * 16 + u64::from(digit);
                Digit
            }
            (Digit | Whitespace, b' ' | b'\t') => Whitespace,
            (Digit | Whitespace, b';') => Extension,
            (Digit | Whitespace | Extension, b'\r') => SizeLf,
            (Extension, _) if is_text => Extension,
            (SizeLf, b'\n') if self.remaining > 0 => Data,
            (SizeLf, b'\n') => {
                self.allowance = MAX_TRAILER_BYTES;
                TrailerStart
            }
            (DataCr, b'\r') => DataLf,
            (DataLf, b'\n') => {
                *self = Self::START;
                FirstDigit
            }
            (TrailerStart, b'\r') => FinalLf,
            (Trailer, b'\r') => TrailerLf,
            (TrailerStart | Trailer, _) if is_text => Trailer,
            (TrailerLf, b'\n') => TrailerStart,
            (FinalLf, b'\n') => Done,
            _ => return Err(Malformed::new("the chunked body is malformed")),
        })
    }
}

fn take(input: &mut Bytes, remaining: &mut u64) -> Bytes {
    let length = (*remaining).min(input.len() as u64);
    *remaining -= length;
    input.split_to(length as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Returns the body and what follows it, or `None` if the body is incomplete.
    fn decode(wire: &[u8], piece_length: usize) -> Result<Option<[Vec<u8>; 2]>, Malformed> {
        let (mut decoder, mut body, mut rest) = (Decoder::CHUNKED, Vec::new(), Vec::new());
        for piece in wire.chunks(piece_length) {
            let mut input = Bytes::copy_from_slice(piece);
            while !decoder.is_done() && !input.is_empty() {
                body.extend(decoder.decode(&mut input)?);
            }
            rest.extend(input);
        }
        Ok(decoder.is_done().then_some([body, rest]))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_chunked_body_is_the_same_however_it_is_cut_up(
            chunks in prop::collection::vec(prop::collection::vec(select(&b"a0\r\n"[..]), 1..40), 0..4),
            extension in select(&["", " ", ";a", " ; a=\"b\""][..]),
            trailers in select(&["", "Sum: 1\r\n", "A: 1\r\nB: 2\r\n"][..]),
            piece_length in 1..60_usize,
        ) {
            let mut wire = Vec::new();
            for chunk in &chunks {
                wire.extend(format!("{:03X}{extension}\r\n", chunk.len()).bytes());
                wire.extend(chunk.iter().chain(b"\r\n"));
            }
            wire.extend(format!("0{extension}\r\n{trailers}\r\n").bytes());
            prop_assert_eq!(decode(&wire[..wire.len() - 1], piece_length), Ok(None));
            wire.extend(b"next");
            prop_assert_eq!(decode(&wire, piece_length), Ok(Some([chunks.concat(), b"next".into()])));
        }
    }

    #[test]
    fn small_chunks_that_arrive_together_become_one_piece() {
        let (mut decoder, mut input) =
            (Decoder::CHUNKED, Bytes::from("1\r\nx\r\n".repeat(10_000) + "0\r\n\r\nnext"));
        assert_eq!(decoder.decode(&mut input).unwrap(), "x".repeat(10_000));
        assert!(decoder.is_done());
        assert_eq!(input, "next");
    }

    #[test]
    fn framing_that_parsers_read_differently_is_refused() {
        let long_extension = format!("1;{}", "x".repeat(5000));
        for wire in [
            "\r\n\r\n",
            "1\na\r\n",
            "1\r\na\n0\r\n\r\n",
            "1;a\nb\r\n",
            "1\r\nab\r\n",
            "0x1\r\n",
            "+1\r\n",
            " 1\r\n",
            "1 1\r\n",
            "8000000000000000\r\n",
            "0\r\nA: 1\n\r\n",
            &long_extension,
        ] {
            assert!(decode(wire.as_bytes(), 3).is_err(), "{wire:.20?}");
        }
    }
}
