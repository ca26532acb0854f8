//! Shares a backlog between the instances that are ready and those that are still starting.
//!
//! Without a concurrency limit, the first instance to be ready would take a whole burst and leave
//! the later ones idle. So each gets an equal share at a time, until no more are starting.

use std::time::Duration;

/// How long a backlog waits for instances that may never come.
const PACING_TIMEOUT: Duration = Duration::from_secs(10);

/// Lasts from the first release of a backlog until the queue is empty.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pacer {
    began: Duration,
    /// The highest demand so far. With the present demand, shares would shrink as a quick app cleared the backlog.
    demand: u32,
}

impl Pacer {
    pub(super) fn begin(now: Duration) -> Self {
        Self { began: now, demand: 0 }
    }

    /// How many requests each of `instances` may run.
    pub(super) fn share(&mut self, demand: u32, instances: u32) -> u32 {
        self.demand = self.demand.max(demand);
        self.demand.div_ceil(instances.max(1))
    }

    /// When a request stops waiting for its share. Pacing never makes it miss its hold deadline.
    pub(super) fn ends(&self, arrived: Duration, hold_timeout: Duration) -> Duration {
        (self.began + PACING_TIMEOUT).min(arrived.saturating_add(hold_timeout / 2))
    }
}
