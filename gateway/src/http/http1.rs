//! An HTTP/1 connection in either role: it reads heads and bodies, and writes them.
//!
//! Buffers exist only while they hold bytes, so an idle connection or a quiet WebSocket has none.

use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::codec::{BodyLength, Decoder, Malformed, Parsed, RequestHead, write_request_head};
use super::peer::{Frame, Peer};
use super::socket::Socket;

/// Enough for most heads, with a small body.
const SMALL_READ_BYTES: usize = 8 << 10;
/// Used while a body arrives faster than small reads can take it.
const BULK_READ_BYTES: usize = 128 << 10;

pub(crate) struct Http1Connection {
    socket: Socket,
    /// What has been read but not yet parsed.
    input: Bytes,
    /// How much of `input` is known not to hold the end of a head.
    searched: usize,
    is_reading_in_bulk: bool,
    decoder: Decoder,
    encoder: Encoder,
    output: Output,
}

/// Why no head was read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HeadError {
    /// The connection closed or broke before the first byte.
    #[error("the connection closed before the head: {0}")]
    NotStarted(io::Error),
    #[error("the connection closed within the head: {0}")]
    Incomplete(io::Error),
    #[error(transparent)]
    Malformed(Malformed),
}

/// How the body that is being written is framed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoder {
    /// This many bytes are still to be written.
    Fixed(u64),
    Chunked,
    UntilClose,
    Done,
}

/// What is queued, in order. The data is not copied.
#[derive(Default)]
struct Output {
    /// Heads, and a chunk's size line.
    prefix: Vec<u8>,
    data: Bytes,
    suffix: &'static [u8],
    then_shut_down: bool,
    /// TLS may still hold bytes that were written.
    needs_flush: bool,
}

impl Http1Connection {
    pub(crate) fn new(socket: Socket) -> Self {
        Self {
            socket,
            input: Bytes::new(),
            searched: 0,
            is_reading_in_bulk: false,
            decoder: Decoder::EMPTY,
            encoder: Encoder::Done,
            output: Output::default(),
        }
    }

    pub(crate) fn socket(&self) -> &Socket {
        &self.socket
    }

    pub(crate) fn socket_mut(&mut self) -> &mut Socket {
        &mut self.socket
    }

    pub(crate) fn into_socket(self) -> Socket {
        self.socket
    }

    pub(crate) fn has_unparsed_input(&self) -> bool {
        !self.input.is_empty()
    }

    /// Whether the body that the peer sends has been read to its end.
    pub(crate) fn is_read_done(&self) -> bool {
        self.decoder.is_done()
    }

    /// Whether the message that the peer receives has been written to its end.
    pub(crate) fn is_write_done(&self) -> bool {
        self.encoder == Encoder::Done && self.output.is_empty() && !self.output.needs_flush
    }

    /// Reads a head, and prepares [`Peer::poll_frame`] for its body. Reading stops once `max_bytes` have come.
    pub(crate) fn poll_head<H>(
        &mut self,
        cx: &mut Context<'_>,
        max_bytes: usize,
        parse: impl Fn(&Bytes) -> Result<Option<Parsed<H>>, Malformed>,
    ) -> Poll<Result<Parsed<H>, HeadError>> {
        self.is_reading_in_bulk = false;
        loop {
            if self.may_hold_head()
                && let Some(parsed) = parse(&self.input).map_err(HeadError::Malformed)?
            {
                self.input.advance(parsed.length);
                self.searched = 0;
                self.decoder = parsed.body.clone();
                return Poll::Ready(Ok(parsed));
            }
            self.searched = self.input.len();
            if self.input.len() >= max_bytes {
                return Poll::Ready(Err(HeadError::Malformed(Malformed::HEAD_TOO_LARGE)));
            }
            let error = match ready!(self.poll_small_read(cx)) {
                Ok(0) => io::ErrorKind::UnexpectedEof.into(),
                Ok(_) => continue,
                Err(error) => error,
            };
            let kind = if self.input.is_empty() { HeadError::NotStarted } else { HeadError::Incomplete };
            return Poll::Ready(Err(kind(error)));
        }
    }

    /// Queues a request, whose body is then given to [`Peer::send_frame`].
    pub(crate) fn send_request_head(&mut self, head: &RequestHead, body: BodyLength) {
        write_request_head(head, body, self.start_message(Encoder::for_body(body)));
    }

    /// From now on, bytes pass unframed in both directions, and the end of a body is a half-close.
    pub(crate) fn start_tunnel(&mut self) {
        self.decoder = Decoder::UntilClose;
        self.encoder = Encoder::UntilClose;
    }

    /// Returns the buffer into which to write the message's head.
    pub(super) fn start_message(&mut self, encoder: Encoder) -> &mut Vec<u8> {
        self.encoder = encoder;
        &mut self.output.prefix
    }

    /// Parsing at every read would take quadratic time for a head that trickles in. So the first bytes are parsed, to
    /// refuse another protocol at once, and later ones only if they hold an empty line.
    fn may_hold_head(&self) -> bool {
        if self.searched == 0 {
            return !self.input.is_empty();
        }
        let fresh = &self.input[self.searched.saturating_sub(2)..];
        self.input.len() > self.searched
            && (fresh.windows(2).any(|pair| pair == b"\n\n")
                || fresh.windows(3).any(|three| three == b"\n\r\n"))
    }

    /// Appends to `input`. It reads onto the stack, so that only as much is allocated as has come.
    fn poll_small_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.input.is_empty() {
            // An empty slice would keep the last buffer alive while the connection waits.
            self.input = Bytes::new();
        }
        let mut stack = [MaybeUninit::uninit(); SMALL_READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut stack);
        ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buffer))?;
        if self.input.is_empty() {
            self.input = Bytes::copy_from_slice(buffer.filled());
        } else {
            let mut joined = BytesMut::from(std::mem::take(&mut self.input));
            joined.extend_from_slice(buffer.filled());
            self.input = joined.freeze();
        }
        Poll::Ready(Ok(buffer.filled().len()))
    }

    /// Refills `input`, which must be empty.
    fn poll_body_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let length = if self.is_reading_in_bulk {
            self.input = Bytes::new();
            let mut buffer = BytesMut::with_capacity(BULK_READ_BYTES);
            let length = ready!(tokio_util::io::poll_read_buf(Pin::new(&mut self.socket), cx, &mut buffer))?;
            self.input = buffer.freeze();
            length
        } else {
            ready!(self.poll_small_read(cx))?
        };
        self.is_reading_in_bulk = length >= SMALL_READ_BYTES;
        Poll::Ready(Ok(length))
    }
}

impl Peer for Http1Connection {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        loop {
            let data = self.decoder.decode(&mut self.input)?;
            let is_last = self.decoder.is_done();
            if is_last || !data.is_empty() {
                return Poll::Ready(Ok(Frame { data, is_last, trailers: None }));
            }
            if ready!(self.poll_body_read(cx))? == 0 {
                return Poll::Ready(match self.decoder {
                    Decoder::UntilClose => Ok(Frame::last(Bytes::new())),
                    _ => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the body was cut short")),
                });
            }
        }
    }

    /// A head that is still queued is no reason to wait: the first frame can then share its write.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.output.data.is_empty() && self.output.suffix.is_empty() {
            return Poll::Ready(Ok(()));
        }
        self.poll_flush(cx)
    }

    fn send_frame(&mut self, Frame { data, is_last, .. }: Frame) -> io::Result<()> {
        match &mut self.encoder {
            Encoder::Fixed(remaining) => match remaining.checked_sub(data.len() as u64) {
                Some(left) if left == 0 || !is_last => *remaining = left,
                _ => return Err(io::Error::other("the body does not have the length that was announced")),
            },
            Encoder::Chunked if data.is_empty() => {
                self.output.suffix = if is_last { b"0\r\n\r\n" } else { b"" }
            }
            Encoder::Chunked => {
                write!(self.output.prefix, "{:x}\r\n", data.len())?;
                self.output.suffix = if is_last { b"\r\n0\r\n\r\n" } else { b"\r\n" };
            }
            Encoder::UntilClose => self.output.then_shut_down = is_last,
            Encoder::Done => return Err(io::Error::other("the message has ended")),
        }
        self.output.data = data;
        if is_last {
            self.encoder = Encoder::Done;
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let output = &mut self.output;
        if let Socket::Plain(writer) = &self.socket
            && !output.prefix.is_empty()
            && writer.write_by_taking(&mut output.prefix, [&output.data, output.suffix])
        {
            (output.data, output.suffix) = Default::default();
        }
        let mut socket = Pin::new(&mut self.socket);
        while !output.is_empty() {
            let parts = [&output.prefix[..], &output.data, output.suffix].map(IoSlice::new);
            let written = ready!(socket.as_mut().poll_write_vectored(cx, &parts))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            let of_prefix = written.min(output.prefix.len());
            output.prefix.drain(..of_prefix);
            Buf::chain(&mut output.data, &mut output.suffix).advance(written - of_prefix);
            output.needs_flush = true;
        }
        if output.then_shut_down {
            ready!(socket.poll_shutdown(cx))?;
        } else if output.needs_flush {
            ready!(socket.poll_flush(cx))?;
        } else {
            return Poll::Ready(Ok(()));
        }
        // This frees the buffers.
        *output = Output::default();
        Poll::Ready(Ok(()))
    }
}

impl Encoder {
    pub(super) fn for_body(body: BodyLength) -> Self {
        match body {
            BodyLength::Empty => Self::Done,
            BodyLength::Fixed(length) => Self::Fixed(length),
            BodyLength::Unknown => Self::Chunked,
        }
    }
}

impl Output {
    fn is_empty(&self) -> bool {
        self.prefix.is_empty() && self.data.is_empty() && self.suffix.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::http::CoalescedWriter;

    #[tokio::test]
    async fn a_tunnel_at_rest_holds_no_buffer_after_a_burst() {
        const BURST_BYTES: usize = 1 << 20;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut far = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let near = listener.accept().await.unwrap().0;
        let mut tunnel = Http1Connection::new(Socket::Plain(CoalescedWriter::new(near)));
        tunnel.start_tunnel();

        let echo = async {
            let mut frames = Vec::new();
            while frames.iter().map(Bytes::len).sum::<usize>() < BURST_BYTES {
                let frame = poll_fn(|cx| tunnel.poll_frame(cx)).await.unwrap();
                frames.push(frame.data.clone());
                tunnel.send_frame(frame).unwrap();
                poll_fn(|cx| tunnel.poll_flush(cx)).await.unwrap();
            }
            frames
        };
        let (mut reader, mut writer) = far.split();
        let (sent, mut received) = (vec![7; BURST_BYTES], vec![0; BURST_BYTES]);
        let (frames, written, read) =
            tokio::join!(echo, writer.write_all(&sent), reader.read_exact(&mut received));
        written.and(read).unwrap();

        assert!(futures::poll!(poll_fn(|cx| tunnel.poll_frame(cx))).is_pending());
        assert!(frames.iter().any(|data| data.len() > SMALL_READ_BYTES), "the burst was read in bulk");
        assert!(frames.iter().all(Bytes::is_unique), "the connection still refers to a buffer");
        assert_eq!(tunnel.output.prefix.capacity(), 0);
    }
}
