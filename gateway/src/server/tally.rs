//! Counting work in progress.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts its [`Token`]s. Clones share the count.
#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<AtomicUsize>);

/// Counted until it is dropped.
pub(crate) struct Token(Tally);

impl Tally {
    pub(crate) fn token(&self) -> Token {
        self.0.fetch_add(1, Ordering::SeqCst);
        Token(self.clone())
    }

    pub(super) fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::SeqCst);
    }
}
