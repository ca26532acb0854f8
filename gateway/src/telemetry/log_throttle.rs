//! Limits a log line that could otherwise be written thousands of times a second.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

/// Holds the number of the last period in which the line was written.
#[derive(Default)]
pub(crate) struct LogThrottle(AtomicU64);

impl LogThrottle {
    /// True for the first call in each period, which is a whole number of seconds.
    pub(crate) fn allows(&self, period: Duration) -> bool {
        let number = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / period.as_secs().max(1);
        self.0.swap(number, Ordering::Relaxed) != number
    }
}
