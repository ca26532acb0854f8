//! Counts work in progress, so that a drain can wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts its guards. Clones share the count.
#[derive(Clone, Default)]
pub(super) struct InFlight(Arc<AtomicUsize>);

/// It is counted until it is dropped.
pub(super) struct InFlightGuard(Arc<AtomicUsize>);

impl InFlight {
    pub(super) fn guard(&self) -> InFlightGuard {
        self.0.fetch_add(1, Ordering::SeqCst);
        InFlightGuard(self.0.clone())
    }

    pub(super) fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
