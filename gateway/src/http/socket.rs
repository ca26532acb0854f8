//! A connection to a client or an app, with or without TLS.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::coalesced_writer::{CoalescedWriter, SocketHandle};
use super::tcp;

/// Reads are not buffered here, which keeps a held request's body in the kernel.
#[derive(Debug)]
pub(crate) enum Socket {
    Plain(CoalescedWriter),
    Tls(Box<TlsStream<CoalescedWriter>>),
}

impl Socket {
    pub(crate) fn handle(&self) -> &SocketHandle {
        match self {
            Self::Plain(stream) => stream.handle(),
            Self::Tls(stream) => stream.get_ref().0.handle(),
        }
    }

    /// Whether the peer has neither closed nor sent anything that is still unread.
    pub(crate) fn is_quiet(&self) -> bool {
        !self.tls_has_input() && tcp::is_quiet(self.handle().tcp())
    }

    /// Returns once the peer has reset the connection, or has closed its half with nothing left to read.
    pub(crate) async fn abandoned(&self) {
        let stream = self.handle().tcp();
        tcp::closed(stream).await;
        if self.tls_has_input() || matches!(stream.peek(&mut [0]).await, Ok(1..)) {
            tcp::reset(stream).await;
        }
    }

    /// TLS decrypts whole records, so it can hold bytes that the kernel no longer knows of.
    fn tls_has_input(&self) -> bool {
        matches!(self, Self::Tls(stream) if !stream.get_ref().1.wants_read())
    }

    /// Has this thread's runtime watch an idle socket, which would otherwise wake two threads for each event.
    pub(crate) fn move_to_this_thread(&mut self) -> io::Result<()> {
        let duplicate = self.handle().tcp().as_fd().try_clone_to_owned()?;
        let moved = CoalescedWriter::new(TcpStream::from_std(duplicate.into())?);
        match self {
            Self::Plain(stream) => *stream = moved,
            Self::Tls(stream) => *stream.get_mut().0 = moved,
        }
        Ok(())
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self {
            Self::Plain(stream) => Pin::new(stream),
            Self::Tls(stream) => Pin::new(stream),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(stream) => Pin::new(stream).poll_read(cx, buf),
            // Many peers close without a TLS close_notify. HTTP's own framing shows whether anything is missing.
            Self::Tls(stream) => match Pin::new(stream).poll_read(cx, buf) {
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    Poll::Ready(Ok(()))
                }
                read => read,
            },
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().writer().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().writer().poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().writer().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().writer().poll_shutdown(cx)
    }
}
