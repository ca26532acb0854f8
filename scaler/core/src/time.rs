//! Arithmetic on timestamps that cannot overflow, whatever users put into durations.

use std::time::Duration;

use jiff::Timestamp;

/// The time from `since` to `now`; zero if `since` is later.
pub(crate) fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

pub(crate) fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}
