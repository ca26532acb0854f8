//! A TCP stream whose small writes are sent together with those of the worker's other streams.
//!
//! A write only fills a buffer. Once every task that was ready has had its turn, a courier sends them all. The
//! processor then stays in our code or in the kernel's for a while, and wakes the receivers less often.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use nix::sys::socket::{self, Shutdown};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use crate::listener::{InFlight, InFlightGuard};

/// Anything longer is sent at once, without a copy.
const MOST_UNSENT: usize = 8 << 10;
const USUAL_UNSENT: usize = 1 << 10;
/// How long a receiver has for the last bytes of a stream that has been dropped.
const LAST_BYTES: Duration = Duration::from_secs(2);

thread_local! {
    static POSTED: RefCell<Vec<Arc<Outgoing>>> = RefCell::default();
    static IN_PROGRESS: RefCell<InFlight> = RefCell::default();
}

#[derive(Debug)]
pub(crate) struct CoalescedWriter {
    incoming: OwnedReadHalf,
    outgoing: Arc<Outgoing>,
}

#[derive(Debug)]
struct Outgoing {
    /// Taken only by `drop`.
    half: Option<OwnedWriteHalf>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    unsent: Vec<u8>,
    has_courier: bool,
    failure: Option<ErrorKind>,
}

/// Has this thread's unsent bytes count as work in progress, so that a shutdown waits for them.
pub(crate) fn count_in(tally: InFlight) {
    IN_PROGRESS.set(tally);
}

fn in_progress() -> InFlightGuard {
    IN_PROGRESS.with_borrow(InFlight::token)
}

fn post(outgoing: Arc<Outgoing>) {
    POSTED.with_borrow_mut(|posted| {
        if posted.is_empty() {
            tokio::spawn(courier(in_progress()));
        }
        posted.push(outgoing);
    });
}

async fn courier(_in_progress: InFlightGuard) {
    POSTED.with_borrow_mut(|posted| {
        for outgoing in posted.drain(..).filter(|outgoing| outgoing.deliver().is_err()) {
            tokio::spawn(outgoing.deliver_slowly(in_progress()));
        }
    });
}

impl Outgoing {
    fn tcp(&self) -> &TcpStream {
        self.half.as_ref().expect("it has not been dropped").as_ref()
    }

    fn send(&self, state: &mut State) -> io::Result<()> {
        while !state.unsent.is_empty() {
            match self.tcp().try_write(&state.unsent) {
                Ok(sent) if sent < state.unsent.len() => drop(state.unsent.drain(..sent)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
                sent => (state.unsent, state.failure) = (Vec::new(), sent.err().map(|error| error.kind())),
            }
        }
        Ok(())
    }

    /// Has the last bytes share a packet with the end of the stream. `send` meets whatever goes wrong here again.
    #[cfg(target_os = "linux")]
    fn send_with_the_end(&self, state: &mut State) {
        let flags = nix::libc::MSG_MORE | nix::libc::MSG_NOSIGNAL;
        let flags = socket::MsgFlags::from_bits_retain(flags);
        if !state.unsent.is_empty()
            && let Ok(sent) = socket::send(self.tcp().as_raw_fd(), &state.unsent, flags)
        {
            state.unsent.drain(..sent);
        }
    }

    /// Fails only if the kernel has no room. Any other failure is kept for the next write.
    fn deliver(&self) -> io::Result<()> {
        let state = &mut *self.state.lock();
        self.send(state).map(|()| state.has_courier = false)
    }

    async fn deliver_slowly(self: Arc<Self>, _in_progress: InFlightGuard) {
        loop {
            let is_dropped = Arc::strong_count(&self) == 1;
            let delivery = async { while self.tcp().writable().await.is_ok() && self.deliver().is_err() {} };
            if tokio::time::timeout(LAST_BYTES, delivery).await.is_ok() || is_dropped {
                return;
            }
        }
    }

    /// Ready once nothing is left in the buffer.
    fn poll_sent(&self, state: &mut State, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.send(state).is_err() {
            ready!(self.tcp().poll_write_ready(cx))?;
        }
        Poll::Ready(state.failure.map_or(Ok(()), |kind| Err(kind.into())))
    }
}

impl Drop for Outgoing {
    /// The half would shut the stream down, which is a system call more than closing it.
    fn drop(&mut self) {
        self.half.take().into_iter().for_each(OwnedWriteHalf::forget);
    }
}

impl CoalescedWriter {
    pub(crate) fn new(stream: TcpStream) -> Self {
        let (incoming, half) = stream.into_split();
        Self { incoming, outgoing: Arc::new(Outgoing { half: Some(half), state: Mutex::default() }) }
    }

    pub(crate) fn tcp(&self) -> &TcpStream {
        self.incoming.as_ref()
    }
}

impl AsyncRead for CoalescedWriter {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.incoming).poll_read(cx, buf)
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
        let state = &mut *self.outgoing.state.lock();
        let length = bufs.iter().map(|buf| buf.len()).sum::<usize>();
        if state.unsent.len() + length <= MOST_UNSENT && state.failure.is_none() {
            if state.unsent.is_empty() {
                state.unsent.reserve(length.max(USUAL_UNSENT));
            }
            bufs.iter().for_each(|buf| state.unsent.extend_from_slice(buf));
            if !std::mem::replace(&mut state.has_courier, true) {
                post(self.outgoing.clone());
            }
            return Poll::Ready(Ok(length));
        }
        ready!(self.outgoing.poll_sent(state, cx))?;
        loop {
            ready!(self.tcp().poll_write_ready(cx))?;
            match self.tcp().try_write_vectored(bufs) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// What has been written is on its way already.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.outgoing.state.lock();
        #[cfg(target_os = "linux")]
        self.outgoing.send_with_the_end(state);
        ready!(self.outgoing.poll_sent(state, cx))?;
        let closed = socket::shutdown(self.tcp().as_raw_fd(), Shutdown::Write);
        Poll::Ready(closed.map_err(Into::into))
    }
}

#[cfg(test)]
mod tests;
