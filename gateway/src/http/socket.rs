//! A socket, as Pingora sees it.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use bytes::BytesMut;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream,
    TimingDigest, UniqueID,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::http::coalesced_writer::CoalescedWriter;
use crate::listener::watchdog;
use crate::pipeline::MAX_HEAD_BYTES;

/// Enough for most heads, with a small body.
const FIRST_READ: usize = 8192;

/// Reads are not buffered, which keeps a held request's body in the kernel.
#[derive(Debug)]
pub(crate) struct Socket {
    stream: Either<CoalescedWriter, Box<TlsStream<CoalescedWriter>>>,
    unflushed: bool,
    /// How many more bytes may be read. It bounds a request's head, for which Pingora allows 1 MiB.
    allowance: AtomicUsize,
}

impl Socket {
    pub(crate) fn plain(stream: TcpStream) -> Self {
        Self::new(Either::Left(CoalescedWriter::new(stream)))
    }

    pub(crate) fn tls(stream: TlsStream<CoalescedWriter>) -> Self {
        Self::new(Either::Right(Box::new(stream)))
    }

    fn new(stream: Either<CoalescedWriter, Box<TlsStream<CoalescedWriter>>>) -> Self {
        Self { stream, unflushed: false, allowance: AtomicUsize::new(usize::MAX) }
    }

    /// The socket of an HTTP/1 session.
    pub(crate) fn of(session: &ServerSession) -> Option<&Self> {
        (**session.stream()?).as_any().downcast_ref()
    }

    /// Takes a socket back from Pingora.
    pub(crate) fn from_stream(stream: Stream) -> Option<Box<Self>> {
        stream.into_any().downcast().ok()
    }

    /// Sets how many more bytes may be read, and returns how many were left.
    pub(crate) fn allow(&self, bytes: usize) -> usize {
        let left = self.allowance.load(Relaxed);
        self.allowance.store(bytes, Relaxed);
        left
    }

    /// Waits, with no buffer, for the next bytes. `None` is the end of the connection.
    pub(crate) async fn first_bytes(&mut self) -> Option<BytesMut> {
        poll_fn(|cx| {
            let mut room = [MaybeUninit::uninit(); FIRST_READ];
            let mut room = ReadBuf::uninit(&mut room);
            let read = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut room));
            Poll::Ready((read.is_ok() && !room.filled().is_empty()).then(|| room.filled().into()))
        })
        .await
    }

    /// Whether the other end has neither closed nor spoken. It costs no system call unless it has.
    pub(crate) fn is_quiet(&self) -> bool {
        self.tcp().try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Has the kernel end the connection if what is sent is not acknowledged, as when a node has died.
    pub(crate) fn close_when_unheard(&self) {
        #[cfg(target_os = "linux")]
        nix::sys::socket::setsockopt(self.tcp(), nix::sys::socket::sockopt::TcpUserTimeout, &5000).ok();
    }

    fn tcp(&self) -> &TcpStream {
        match &self.stream {
            Either::Left(plain) => plain.tcp(),
            Either::Right(tls) => tls.get_ref().0.tcp(),
        }
    }
}

/// Returns when the client has closed its connection or reset its stream. It reads nothing.
pub(crate) async fn client_leaves(session: &mut ServerSession) {
    if let Some(reset) = session.watch_h2_stream_close() {
        reset.await.ok();
    } else if let Some(socket) = Socket::of(session) {
        closed(socket.tcp()).await;
    } else {
        std::future::pending().await
    }
}

/// The socket is not registered for urgent data, so only its closing meets this interest.
#[cfg(target_os = "linux")]
async fn closed(stream: &TcpStream) {
    stream.ready(Interest::PRIORITY).await.ok();
}

#[cfg(not(target_os = "linux"))]
async fn closed(stream: &TcpStream) {
    while stream.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if *self.allowance.get_mut() == 0 {
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        let before = buf.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(cx, buf);
        let allowance = self.allowance.get_mut();
        *allowance = allowance.saturating_sub(buf.filled().len() - before);
        if read.is_ready() && *allowance < MAX_HEAD_BYTES {
            watchdog::saw_request_bytes();
        } else if read.is_pending() && self.unflushed {
            // TLS may hold bytes back. Pingora flushes a response that has a length only at its end, but it
            // watches the client whenever it has nothing to write.
            ready!(self.poll_flush(cx))?;
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.unflushed = true;
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.unflushed = true;
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[async_trait]
impl Shutdown for Socket {
    async fn shutdown(&mut self) {
        AsyncWriteExt::shutdown(&mut self.stream).await.ok();
    }
}

impl UniqueID for Socket {
    fn id(&self) -> i32 {
        self.tcp().as_raw_fd()
    }
}

impl GetSocketDigest for Socket {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}

impl GetTimingDigest for Socket {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for Socket {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl Ssl for Socket {}

impl Peek for Socket {}
