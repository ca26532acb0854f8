//! Chooses the flow-control windows of a client's HTTP/2 connection.
//!
//! A small window limits an upload to that many bytes for each round trip. A large one lets a held request fill that
//! much memory. HTTP/2 has one setting for all the streams of a connection, so the window grows only while some
//! request is uploading and none is held.
//!
//! It never shrinks again. Chromium acknowledges a new setting ahead of the data that it has already queued, and `h2`
//! would reset an upload whose data no longer fits. A request that is held later could thus fill a large window, so
//! the whole gateway has room for only a few of those.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use futures::task::AtomicWaker;
use tokio::sync::Semaphore;

pub(crate) const MAX_STREAMS: u32 = 100;
/// How many held requests of one gateway may have more than the small window in memory.
pub(crate) const MAX_LARGE_HELD_BODIES: usize = 128;
pub(super) const SMALL_WINDOW: u32 = 64 << 10;
const LARGE_WINDOW: u32 = 1 << 20;
/// The uploads that are running when the window grows share this much.
const STREAMS_BUDGET: u32 = MAX_STREAMS * SMALL_WINDOW;
/// An upload that has got this far is likely to be slowed by the small window.
pub(super) const BULK_UPLOAD_BYTES: usize = SMALL_WINDOW as usize / 2;

/// The streams of one connection. Their tasks count themselves, and each change wakes the connection's task.
pub(crate) struct StreamCounts {
    /// It is shared by all connections, and has [`MAX_LARGE_HELD_BODIES`] permits.
    pub(super) large_held_bodies: Arc<Semaphore>,
    pub(super) open: AtomicU32,
    pub(super) held: AtomicU32,
    pub(super) bulk_uploads: AtomicU32,
    connection_task: AtomicWaker,
}

/// The windows of a connection, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Windows {
    pub(crate) stream: u32,
}

impl Windows {
    pub(crate) const INITIAL: Self = Self { stream: SMALL_WINDOW };

    /// The connection has room for every stream's window, so held or stalled uploads cannot block the others. It has
    /// twice that, because `h2` sends a window update only once half of a window is free.
    pub(crate) fn connection(self) -> u32 {
        2 * MAX_STREAMS * self.stream
    }
}

impl StreamCounts {
    pub(crate) fn new(large_held_bodies: Arc<Semaphore>) -> Self {
        let [open, held, bulk_uploads] = [0; 3].map(AtomicU32::new);
        Self { large_held_bodies, open, held, bulk_uploads, connection_task: AtomicWaker::new() }
    }

    pub(crate) fn register(&self, waker: &Waker) {
        self.connection_task.register(waker);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.open.load(Relaxed) == 0
    }

    /// The larger windows that the connection should now have, if any.
    pub(crate) fn grown_windows(&self, present: Windows) -> Option<Windows> {
        let share = STREAMS_BUDGET.checked_div(self.bulk_uploads.load(Relaxed))?;
        let stream = LARGE_WINDOW.min(1 << share.checked_ilog2()?);
        (stream > present.stream && self.held.load(Relaxed) == 0).then_some(Windows { stream })
    }

    /// Adds a stream to one of the counts, or takes it out. `is_counted` is the stream's own note of which holds.
    pub(super) fn set(&self, count: &AtomicU32, is_counted: &mut bool, should_count: bool) {
        if *is_counted == should_count {
            return;
        }
        *is_counted = should_count;
        if should_count {
            count.fetch_add(1, Relaxed);
        } else {
            count.fetch_sub(1, Relaxed);
        }
        self.connection_task.wake();
    }
}
