//! Closes a client connection without losing the end of its last response.
//!
//! Two things can lose it. Closing a socket with unread input sends a reset, which discards what is still queued. And
//! when the gateway's pod ends, the kernel's queues go with it.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use crate::http::{Socket, SocketHandle, tcp};

/// How long a client may go on sending what nobody wants, such as the rest of a refused upload.
const LINGER_TIMEOUT: Duration = Duration::from_secs(30);
/// Lingering ends once the client has been silent for this long.
const LINGER_SILENCE: Duration = Duration::from_secs(2);
/// How long a client may take none of what is queued for it.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The same during a drain, which a client that has vanished must not hold up for long.
const DRAIN_STALL_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Watches whether a client takes what has been written to it. The kernel has no event for that, so it is polled.
pub(super) struct Delivery {
    socket: SocketHandle,
    undelivered: usize,
    last_change: Instant,
}

impl Delivery {
    pub(super) fn watch(socket: SocketHandle) -> Self {
        Self { socket, undelivered: 0, last_change: Instant::now() }
    }

    pub(super) fn restart(&mut self) {
        self.last_change = Instant::now();
    }

    pub(super) fn is_complete(&self) -> bool {
        self.socket.undelivered_bytes() == 0
    }

    pub(super) fn is_stalled(&mut self, is_draining: bool) -> bool {
        let undelivered = self.socket.undelivered_bytes();
        if undelivered != self.undelivered {
            self.undelivered = undelivered;
            self.last_change = Instant::now();
        }
        self.last_change.elapsed() >= if is_draining { DRAIN_STALL_TIMEOUT } else { STALL_TIMEOUT }
    }
}

/// Resets the connection once the client has all that was written to it, such as an app's last error message.
pub(super) async fn reset(socket: Socket, is_draining: impl Fn() -> bool) {
    let (mut delivery, stream) = (Delivery::watch(socket.handle().clone()), socket.handle().tcp());
    // The kernel counts nothing as delivered to a client that has itself reset the connection.
    while !delivery.is_complete() && stream.peer_addr().is_ok() && !delivery.is_stalled(is_draining()) {
        sleep(CHECK_INTERVAL).await;
    }
    tcp::reset_on_close(stream);
}

/// With `may_send_more`, it first reads and discards what the client still sends.
pub(super) async fn close(mut socket: Socket, may_send_more: bool, is_draining: impl Fn() -> bool) {
    let mut delivery = Delivery::watch(socket.handle().clone());
    let awaits_delivery = may_send_more || is_draining() && !delivery.is_complete();
    while timeout(CHECK_INTERVAL, socket.shutdown()).await.is_err() {
        if delivery.is_stalled(is_draining()) {
            return;
        }
    }
    if !awaits_delivery {
        return;
    }
    let mut discarded = vec![0; 4 << 10];
    let (began, mut last_input) = (Instant::now(), Instant::now());
    loop {
        tokio::select! {
            biased;
            read = socket.read(&mut discarded) => match read {
                Ok(1..) => last_input = Instant::now(),
                Ok(0) | Err(_) => return,
            },
            () = sleep(CHECK_INTERVAL) => {}
        }
        let is_lingering =
            may_send_more && last_input.elapsed() < LINGER_SILENCE && began.elapsed() < LINGER_TIMEOUT;
        if !is_lingering && (delivery.is_complete() || delivery.is_stalled(is_draining())) {
            return;
        }
    }
}
