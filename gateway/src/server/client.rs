//! A client's socket, as Pingora sees it.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, TimingDigest,
    UniqueID,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::watchdog;

/// Enough to send a small response's head and body as one packet.
const WRITE_BUFFER: usize = 1460;

/// Reads are not buffered, which keeps a held request's body in the kernel.
#[derive(Debug)]
pub(super) struct Client {
    stream: BufWriter<TcpStream>,
    digest: Arc<SocketDigest>,
}

impl Client {
    pub(super) fn new(stream: TcpStream, peer: SocketAddr) -> Self {
        let digest = SocketDigest::from_raw_fd(stream.as_raw_fd());
        digest.peer_addr.set(Some(peer.into())).ok();
        Self { stream: BufWriter::with_capacity(WRITE_BUFFER, stream), digest: Arc::new(digest) }
    }
}

/// Returns when the client has closed its connection or reset its stream. It reads nothing.
pub(crate) async fn client_leaves(session: &mut ServerSession) {
    if let Some(reset) = session.watch_h2_stream_close() {
        reset.await.ok();
    } else if let Some(client) =
        session.stream().and_then(|stream| (**stream).as_any().downcast_ref::<Client>())
    {
        closed(client.stream.get_ref()).await;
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

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buf);
        if read.is_ready() {
            watchdog::saw_request_bytes();
        } else if !self.stream.buffer().is_empty() {
            // Pingora flushes a response that has a length only at its end, but it watches the
            // client whenever it has nothing to write.
            ready!(self.poll_flush(cx))?;
        }
        read
    }
}

impl AsyncWrite for Client {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[async_trait]
impl Shutdown for Client {
    async fn shutdown(&mut self) {
        AsyncWriteExt::shutdown(&mut self.stream).await.ok();
    }
}

impl UniqueID for Client {
    fn id(&self) -> i32 {
        self.stream.get_ref().as_raw_fd()
    }
}

impl GetSocketDigest for Client {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        Some(self.digest.clone())
    }
}

impl GetTimingDigest for Client {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for Client {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl Ssl for Client {}

impl Peek for Client {}
