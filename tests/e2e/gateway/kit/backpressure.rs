//! Filling one direction of a request until its sender is blocked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::transports::{Receiver, Sender};

/// More than the kernel's and the gateway's buffers can hold between them.
pub const MAX_BUFFERED: usize = 128 << 20;

/// A task that sends for as long as there is room. Dropping it drops the sender.
pub struct BlockedSender {
    task: JoinHandle<Sender>,
    /// Includes the piece that is being written.
    sent: Arc<AtomicUsize>,
    stopped: Arc<AtomicBool>,
}

/// A whole number of the pattern's periods, so that a lost or repeated byte shows.
fn piece() -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(256)
}

impl BlockedSender {
    /// Returns once the sender has made no progress for a while. On a slow machine that may be too early, which
    /// makes a test easier to pass but never fails it.
    pub async fn fill(mut sender: Sender) -> Self {
        let (sent, stopped) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        let task = tokio::spawn({
            let (sent, stopped, piece) = (sent.clone(), stopped.clone(), piece());
            async move {
                while !stopped.load(Relaxed) && sent.fetch_add(piece.len(), Relaxed) < MAX_BUFFERED {
                    if sender.send(&piece).await.is_err() {
                        break;
                    }
                }
                sender
            }
        });
        let mut before = 0;
        loop {
            sleep(Duration::from_millis(300)).await;
            let now = sent.load(Relaxed);
            assert!(now < MAX_BUFFERED, "the gateway applies no back pressure");
            if now == before && now > 0 {
                return Self { task, sent, stopped };
            }
            before = now;
        }
    }

    /// Stops sending, checks that `receiver` gets all that was sent, and gives the sender back.
    pub async fn drain(mut self, receiver: &mut Receiver) -> Sender {
        self.stopped.store(true, Relaxed);
        let (sent, piece) = (self.sent.load(Relaxed), piece());
        assert!(receiver.take(sent).await == piece.repeat(sent / piece.len()), "the bytes were changed");
        (&mut self.task).await.unwrap()
    }
}

impl Drop for BlockedSender {
    fn drop(&mut self) {
        self.task.abort();
    }
}
