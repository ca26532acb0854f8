//! A connection whose writes are cut at random places, with pauses that make the pieces arrive apart.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

/// A connection, with or without TLS.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Fragmented<T> {
    inner: T,
    random: Xoshiro256PlusPlus,
    pause: Option<Pin<Box<Sleep>>>,
}

impl<T> Fragmented<T> {
    pub fn new(inner: T, seed: u64) -> Self {
        Self { inner, random: Xoshiro256PlusPlus::seed_from_u64(seed), pause: None }
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Fragmented<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(context));
        }
        // Heads and last chunks are where parsers keep the most state, so most cuts fall near either end.
        let length = match self.random.random_range(0..8) {
            0..3 => self.random.random_range(1..80),
            3 => bytes.len().saturating_sub(self.random.random_range(1..6)).max(1),
            4 => self.random.random_range(0..=bytes.len()).max(1),
            _ => bytes.len(),
        };
        let written =
            ready!(Pin::new(&mut self.inner).poll_write(context, &bytes[..length.min(bytes.len())]));
        let millis = if self.random.random_bool(0.02) { 120 } else { 1 };
        self.pause = Some(Box::pin(sleep(Duration::from_millis(millis))));
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Fragmented<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(context, buffer)
    }
}
