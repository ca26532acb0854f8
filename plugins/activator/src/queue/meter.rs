//! Time-weighted load.

use std::time::Duration;

use tidegate_proto::Load;

/// Sums requests over time in integers, so that a steady load reads as a whole number.
#[derive(Clone, Debug, Default)]
pub(crate) struct Meter {
    present: u32,
    /// The counters of the load. Its concurrency is computed when it is taken.
    counts: Load,
    request_nanos: u128,
    summed_to: Duration,
    taken_at: Duration,
}

impl Meter {
    /// Requests held or running now.
    pub(super) fn present(&self) -> u32 {
        self.present
    }

    pub(super) fn is_idle(&self) -> bool {
        self.present == 0 && self.counts == Load::default() && self.request_nanos == 0
    }

    pub(crate) fn count_arrival(&mut self) {
        self.counts.arrivals = self.counts.arrivals.saturating_add(1);
    }

    pub(crate) fn count_response(&mut self, is_error: bool) {
        self.counts.responses = self.counts.responses.saturating_add(1);
        self.counts.errors = self.counts.errors.saturating_add(is_error.into());
    }

    pub(crate) fn count_late_error(&mut self) {
        self.counts.errors = self.counts.errors.saturating_add(1);
    }

    pub(crate) fn enter(&mut self, now: Duration) {
        self.sum_to(now);
        self.present += 1;
    }

    pub(crate) fn exit(&mut self, now: Duration) {
        self.sum_to(now);
        self.present -= 1;
    }

    pub(super) fn merge(&mut self, now: Duration, mut other: Self) {
        self.sum_to(now);
        other.sum_to(now);
        self.present += other.present;
        self.request_nanos += other.request_nanos;
        self.counts.arrivals = self.counts.arrivals.saturating_add(other.counts.arrivals);
        self.counts.responses = self.counts.responses.saturating_add(other.counts.responses);
        self.counts.errors = self.counts.errors.saturating_add(other.counts.errors);
    }

    /// The load since it was last taken or, for a pool that was idle and skipped, since `since`.
    pub(super) fn take(&mut self, now: Duration, since: Duration) -> Load {
        self.sum_to(now);
        let interval = self.summed_to.saturating_sub(self.taken_at.max(since)).as_nanos();
        let concurrency = match interval {
            0 => self.present.into(),
            _ => self.request_nanos as f64 / interval as f64,
        };
        self.taken_at = self.summed_to;
        self.request_nanos = 0;
        Load { concurrency, ..std::mem::take(&mut self.counts) }
    }

    fn sum_to(&mut self, now: Duration) {
        if let Some(elapsed) = now.checked_sub(self.summed_to) {
            self.request_nanos += elapsed.as_nanos() * u128::from(self.present);
            self.summed_to = now;
        }
    }
}
