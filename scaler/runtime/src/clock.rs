//! The time that the core is handed.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use jiff::Timestamp;

/// The wall clock, except that it never goes back: when the wall clock is set back, this one runs
/// on from where it was. Clones tell the same time.
#[derive(Clone, Debug)]
pub struct Clock(Arc<Mutex<(Instant, Timestamp)>>);

impl Default for Clock {
    fn default() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), Timestamp::now()))))
    }
}

impl Clock {
    /// The time.
    pub fn now(&self) -> Timestamp {
        let mut anchor = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Read in this order, the wall clock can only seem behind, so that no error adds up.
        let (wall, instant) = (Timestamp::now(), Instant::now());
        let steady = anchor.1.checked_add(instant - anchor.0).unwrap_or(Timestamp::MAX);
        if wall > steady {
            *anchor = (instant, wall);
        }
        wall.max(steady)
    }
}
