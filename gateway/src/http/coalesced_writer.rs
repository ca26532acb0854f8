//! A TCP stream whose small writes are sent together with those of the worker's other streams.
//!
//! A write only fills a buffer. Once every task that was ready has had its turn, one task sends all the buffers. The
//! processor then stays in our code or in the kernel's for a while, and wakes the receivers less often.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

/// Anything longer is sent at once, without a copy.
const MAX_UNSENT_BYTES: usize = 8 << 10;
const USUAL_UNSENT_BYTES: usize = 1 << 10;
/// How long a receiver has to take the last bytes of a stream that has been dropped.
const DROPPED_STREAM_TIMEOUT: Duration = Duration::from_secs(2);

thread_local! {
    /// The streams that this thread's next flush task will send.
    static FLUSH_QUEUE: RefCell<Vec<SocketHandle>> = RefCell::default();
}

#[derive(Debug)]
pub(crate) struct CoalescedWriter {
    reader: OwnedReadHalf,
    handle: SocketHandle,
}

/// Watches a socket that something else, such as TLS or HTTP/2, reads and writes. It keeps the socket open.
#[derive(Clone, Debug)]
pub(crate) struct SocketHandle(Arc<Writer>);

#[derive(Debug)]
struct Writer {
    /// It is `None` only while the writer is dropped.
    half: Option<OwnedWriteHalf>,
    buffer: Mutex<Buffer>,
}

#[derive(Debug, Default)]
struct Buffer {
    unsent: Vec<u8>,
    /// Whether some task is going to send `unsent`.
    is_scheduled: bool,
    /// An error of a deferred write, which the next write reports.
    failure: Option<ErrorKind>,
}

fn schedule_flush(handle: &SocketHandle, buffer: &mut Buffer) {
    if std::mem::replace(&mut buffer.is_scheduled, true) {
        return;
    }
    FLUSH_QUEUE.with_borrow_mut(|queue| {
        if queue.is_empty() {
            tokio::spawn(flush_task());
        }
        queue.push(handle.clone());
    });
}

async fn flush_task() {
    FLUSH_QUEUE.with_borrow_mut(|queue| {
        for SocketHandle(writer) in queue.drain(..) {
            if !writer.try_flush() {
                tokio::spawn(writer.flush_when_writable());
            }
        }
    });
}

impl Writer {
    fn tcp(&self) -> &TcpStream {
        self.half.as_ref().expect("the writer has not been dropped").as_ref()
    }

    /// Returns false if the kernel has no room for all that is unsent. Any other error empties the buffer.
    fn try_send(&self, buffer: &mut Buffer) -> bool {
        while !buffer.unsent.is_empty() {
            match self.tcp().try_write(&buffer.unsent) {
                Ok(sent) if sent < buffer.unsent.len() => {
                    buffer.unsent.drain(..sent);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                sent => {
                    // The memory is freed too, so that a connection at rest holds none.
                    buffer.unsent = Vec::new();
                    buffer.failure = sent.err().map(|error| error.kind());
                }
            }
        }
        true
    }

    fn try_flush(&self) -> bool {
        let buffer = &mut *self.buffer.lock();
        buffer.is_scheduled = !self.try_send(buffer);
        !buffer.is_scheduled
    }

    async fn flush_when_writable(self: Arc<Self>) {
        loop {
            let is_dropped = Arc::strong_count(&self) == 1;
            let flush = async { while self.tcp().writable().await.is_ok() && !self.try_flush() {} };
            if tokio::time::timeout(DROPPED_STREAM_TIMEOUT, flush).await.is_ok() || is_dropped {
                return;
            }
        }
    }

    /// Ready once the buffer is empty.
    fn poll_send(&self, buffer: &mut Buffer, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.try_send(buffer) {
            ready!(self.tcp().poll_write_ready(cx))?;
        }
        Poll::Ready(buffer.failure.map_or(Ok(()), |kind| Err(kind.into())))
    }

    /// Lets the last bytes share a packet with the FIN. An error is ignored, since the next send meets it again.
    #[cfg(target_os = "linux")]
    fn send_before_fin(&self, buffer: &mut Buffer) {
        let flags = nix::libc::MSG_MORE | nix::libc::MSG_NOSIGNAL;
        if !buffer.unsent.is_empty()
            && let Ok(sent) = SockRef::from(self.tcp()).send_with_flags(&buffer.unsent, flags)
        {
            buffer.unsent.drain(..sent);
        }
    }
}

impl Drop for Writer {
    /// Dropping the half would shut the stream down, which is one system call more than closing it.
    fn drop(&mut self) {
        if let Some(half) = self.half.take() {
            half.forget();
        }
    }
}

impl SocketHandle {
    pub(crate) fn tcp(&self) -> &TcpStream {
        self.0.tcp()
    }

    /// How many bytes have been written but not yet acknowledged by the peer.
    pub(crate) fn undelivered_bytes(&self) -> usize {
        self.0.buffer.lock().unsent.len() + super::tcp::unacknowledged_bytes(self.tcp())
    }
}

impl CoalescedWriter {
    pub(crate) fn new(stream: TcpStream) -> Self {
        let (reader, half) = stream.into_split();
        Self { reader, handle: SocketHandle(Arc::new(Writer { half: Some(half), buffer: Mutex::default() })) }
    }

    pub(super) fn handle(&self) -> &SocketHandle {
        &self.handle
    }

    /// Writes `start` and then `rest`, if they are small and nothing is unsent. It takes `start` as its buffer, which
    /// saves an allocation and a copy for most messages.
    pub(super) fn write_by_taking(&self, start: &mut Vec<u8>, rest: [&[u8]; 2]) -> bool {
        let buffer = &mut *self.handle.0.buffer.lock();
        let is_small = start.len() + rest[0].len() + rest[1].len() <= MAX_UNSENT_BYTES;
        if !is_small || !buffer.unsent.is_empty() || buffer.failure.is_some() {
            return false;
        }
        buffer.unsent = std::mem::take(start);
        for part in rest {
            buffer.unsent.extend_from_slice(part);
        }
        schedule_flush(&self.handle, buffer);
        true
    }
}

impl AsyncRead for CoalescedWriter {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(cx, buf)
    }
}

impl AsyncWrite for CoalescedWriter {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let writer = &self.handle.0;
        let buffer = &mut *writer.buffer.lock();
        let length = bufs.iter().map(|buf| buf.len()).sum::<usize>();
        if buffer.unsent.len() + length <= MAX_UNSENT_BYTES && buffer.failure.is_none() {
            if buffer.unsent.is_empty() {
                buffer.unsent.reserve(length.max(USUAL_UNSENT_BYTES));
            }
            for buf in bufs {
                buffer.unsent.extend_from_slice(buf);
            }
            schedule_flush(&self.handle, buffer);
            return Poll::Ready(Ok(length));
        }
        ready!(writer.poll_send(buffer, cx))?;
        loop {
            ready!(writer.tcp().poll_write_ready(cx))?;
            match writer.tcp().try_write_vectored(bufs) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// There is nothing to wait for, since a task is already scheduled to send what has been written.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let writer = &self.handle.0;
        let buffer = &mut *writer.buffer.lock();
        #[cfg(target_os = "linux")]
        writer.send_before_fin(buffer);
        ready!(writer.poll_send(buffer, cx))?;
        Poll::Ready(SockRef::from(writer.tcp()).shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests;
