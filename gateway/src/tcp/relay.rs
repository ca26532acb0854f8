//! Moves bytes between two sockets. Each direction runs and closes by itself, so a half-close passes through.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use prometheus::IntCounter;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::admission::Upstream;
use super::connection::Connection;
use crate::http::{Socket, Timer, tcp};
use crate::telemetry::GaugeGuard;

/// The buffer is on the stack, so a connection has none of its own until a receiver falls behind.
const READ_BYTES: usize = 64 << 10;

/// How a relay has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RelayOutcome {
    /// Both sides have closed their halves.
    Closed,
    /// One side has reset the connection, or has vanished.
    Broken,
    /// The instance's time to drain is over.
    Drained,
}

struct Direction<'a> {
    state: State,
    /// What has been read, and what the receiver has had no room for.
    unsent: Bytes,
    total: &'a mut u64,
    metric: IntCounter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// The sender has closed its half, and the receiver is yet to be told.
    Closing,
    Closed,
    SenderBroken,
    /// What the receiver sent before it broke can still be read, so the other direction goes on.
    ReceiverBroken,
}

pub(super) async fn relay(connection: &mut Connection<'_>, upstream: &mut Upstream) -> RelayOutcome {
    let metrics = connection.with_metrics(|metrics| metrics.tcp().clone());
    let _open = GaugeGuard::new(&metrics.open);
    let (client, Upstream { socket: app, permit, options }) = (&mut *connection.client, upstream);
    let client_hello = std::mem::take(&mut client.client_hello).into();
    let mut upload = Direction::new(client_hello, &mut connection.bytes_received, metrics.uploaded);
    let mut download = Direction::new(Bytes::new(), &mut connection.bytes_sent, metrics.downloaded);

    // A side that has closed its half is no longer read, so nothing else would notice that it has gone for good.
    let handles = [client.socket.handle().clone(), app.handle().clone()];
    let (mut client_reset, mut app_reset) =
        (pin!(tcp::reset(handles[0].tcp())), pin!(tcp::reset(handles[1].tcp())));
    let (mut timer, mut last_traffic, mut is_passive) = (Timer::default(), Instant::now(), false);

    poll_fn(|cx| {
        let totals = (*upload.total, *download.total);
        // The directions take turns, so that a fast one cannot use up the task's budget alone.
        while upload.poll_step(cx, &mut client.socket, app).is_ready()
            | download.poll_step(cx, app, &mut client.socket).is_ready()
        {}
        let is_broken = match (upload.state, download.state) {
            (State::Closed, State::Closed) => return Poll::Ready(RelayOutcome::Closed),
            (State::SenderBroken, _) | (_, State::SenderBroken) => true,
            (State::Closed | State::ReceiverBroken, State::Closed | State::ReceiverBroken) => true,
            (State::Closed, _) => client_reset.as_mut().poll(cx).is_ready(),
            (_, State::Closed) => app_reset.as_mut().poll(cx).is_ready(),
            _ => false,
        };
        if is_broken {
            return Poll::Ready(RelayOutcome::Broken);
        }
        if let Some(idle_after) = options.idle_after {
            if totals != (*upload.total, *download.total) {
                last_traffic = Instant::now();
            }
            let is_idle =
                last_traffic.checked_add(idle_after).is_some_and(|at| timer.poll_until(cx, at).is_ready());
            if is_idle != std::mem::replace(&mut is_passive, is_idle) {
                permit.set_passive(is_idle);
            }
        }
        let drained = permit.poll_drain_timeout(cx);
        permit.describe_if_asked(&|| client.describe());
        drained.map(|()| RelayOutcome::Drained)
    })
    .await
}

impl<'a> Direction<'a> {
    fn new(unsent: Bytes, total: &'a mut u64, metric: IntCounter) -> Self {
        let mut direction = Self { state: State::Open, unsent, total, metric };
        direction.count(direction.unsent.len());
        direction
    }

    /// Ready if it has made progress, and may make more.
    fn poll_step(&mut self, cx: &mut Context<'_>, sender: &mut Socket, receiver: &mut Socket) -> Poll<()> {
        let written = match self.state {
            State::Open if self.unsent.is_empty() => self.poll_copy(cx, sender, receiver),
            State::Open => Pin::new(receiver).poll_write(cx, &self.unsent).map_ok(|sent| self.advance(sent)),
            State::Closing => Pin::new(receiver).poll_shutdown(cx).map_ok(|()| self.state = State::Closed),
            State::Closed | State::SenderBroken | State::ReceiverBroken => Poll::Pending,
        };
        if ready!(written).is_err() {
            self.state = State::ReceiverBroken;
        }
        Poll::Ready(())
    }

    /// Reads once, and writes what it can of that. An error is the receiver's.
    fn poll_copy(
        &mut self,
        cx: &mut Context<'_>,
        sender: &mut Socket,
        receiver: &mut Socket,
    ) -> Poll<io::Result<()>> {
        // TLS may still hold the end of the last write.
        ready!(Pin::new(&mut *receiver).poll_flush(cx))?;
        let mut room = [const { MaybeUninit::uninit() }; READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut room);
        match (ready!(Pin::new(sender).poll_read(cx, &mut buffer)), buffer.filled()) {
            (Err(_), _) => self.state = State::SenderBroken,
            (Ok(()), []) => self.state = State::Closing,
            (Ok(()), read) => {
                self.count(read.len());
                let sent = match Pin::new(receiver).poll_write(cx, read)? {
                    Poll::Ready(sent) => sent,
                    Poll::Pending => 0,
                };
                if sent < read.len() {
                    self.unsent = Bytes::copy_from_slice(&read[sent..]);
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, sent: usize) {
        self.unsent.advance(sent);
        if self.unsent.is_empty() {
            // An empty `Bytes` would keep its memory.
            self.unsent = Bytes::new();
        }
    }

    fn count(&mut self, bytes: usize) {
        *self.total += bytes as u64;
        self.metric.inc_by(bytes as u64);
    }
}
