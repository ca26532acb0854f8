//! The clock whose time the engine is given.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use jiff::Timestamp;

/// A wall clock that never goes backwards. If the system clock is set back, this one keeps advancing from where it
/// was, by the monotonic clock. Clones share their state.
#[derive(Clone, Debug)]
pub struct Clock(Arc<Mutex<Anchor>>);

/// A reading of the wall clock, and the monotonic instant at which it was taken.
#[derive(Debug)]
struct Anchor {
    instant: Instant,
    wall: Timestamp,
}

impl Default for Clock {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Anchor { instant: Instant::now(), wall: Timestamp::now() })))
    }
}

impl Clock {
    /// The current time.
    pub fn now(&self) -> Timestamp {
        let mut anchor = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Read the wall clock first. A pause between the two reads then makes it look behind, which is ignored. In
        // the other order it would look ahead, and each such error would move the anchor forward for good.
        let (wall, instant) = (Timestamp::now(), Instant::now());
        let monotonic = anchor.wall.checked_add(instant - anchor.instant).unwrap_or(Timestamp::MAX);
        if wall > monotonic {
            *anchor = Anchor { instant, wall };
        }
        wall.max(monotonic)
    }
}
