//! Chooses the flow-control windows of a client's HTTP/2 connection.
//!
//! A small window limits an upload to that many bytes for each round trip. A large one lets a held request fill that
//! much memory. HTTP/2 has one setting for all the streams of a connection, so the window is large only while some
//! request is uploading and none is held.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use futures::task::AtomicWaker;

pub(crate) const MAX_STREAMS: u32 = 100;
const SMALL_WINDOW: u32 = 64 << 10;
const LARGE_WINDOW: u32 = 1 << 20;
/// What all streams together may have buffered once they have seen the present window.
const STREAMS_BUDGET: u32 = MAX_STREAMS * SMALL_WINDOW;
/// An upload that has got this far is likely to be slowed by the small window.
pub(super) const BULK_UPLOAD_BYTES: usize = SMALL_WINDOW as usize / 2;

/// The streams of one connection. Their tasks count themselves, and each change wakes the connection's task.
#[derive(Default)]
pub(crate) struct StreamCounts {
    pub(super) open: AtomicU32,
    pub(super) held: AtomicU32,
    pub(super) bulk_uploads: AtomicU32,
    connection_task: AtomicWaker,
}

/// The windows that a connection should have, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Windows {
    pub(crate) stream: u32,
    pub(crate) connection: u32,
}

impl Windows {
    /// The connection has room for every stream's window, so stalled uploads cannot block the others. It has twice
    /// that, because `h2` sends a window update only once half of a window is free.
    pub(crate) const INITIAL: Self = Self { stream: SMALL_WINDOW, connection: 2 * STREAMS_BUDGET };
}

impl StreamCounts {
    pub(crate) fn register(&self, waker: &Waker) {
        self.connection_task.register(waker);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.open.load(Relaxed) == 0
    }

    pub(crate) fn windows(&self) -> Windows {
        let bulk_uploads = self.bulk_uploads.load(Relaxed);
        if bulk_uploads == 0 {
            Windows::INITIAL
        } else if self.held.load(Relaxed) > 0 {
            // Requests that began under the large window may have used up the connection's before they were held.
            // The running uploads, for whose slots they may be waiting, get a fresh allowance.
            Windows { stream: SMALL_WINDOW, connection: 2 * Windows::INITIAL.connection }
        } else {
            let share = 1 << (STREAMS_BUDGET / bulk_uploads).max(1).ilog2();
            Windows { stream: LARGE_WINDOW.min(share).max(SMALL_WINDOW), ..Windows::INITIAL }
        }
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
