//! A Revision's recent requests: how many, from whom, and which of them has been open longest.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_proto::{Caller, Load};

use crate::recent_counts::RecentCounts;
use crate::time::elapsed;

const MAX_CALLERS: usize = 8;
/// Gateways report their oldest request every second, so one that goes unreported for this long has ended.
const ENDED_AFTER: Duration = Duration::from_millis(2500);

#[derive(Debug, Default)]
pub(crate) struct RecentTraffic {
    /// Its arrivals, and its instances' errors.
    pub counts: RecentCounts,
    /// When a request last arrived or ran.
    pub last_busy: Option<Timestamp>,
    recent_callers: Vec<RecentCaller>,
    oldest: Option<OpenRequest>,
}

/// A caller, and how often it has turned up in the gateways' samples.
#[derive(Debug)]
pub(crate) struct RecentCaller {
    pub caller: Caller,
    pub last: Timestamp,
    first: Timestamp,
    samples: u32,
}

/// A request that has not ended.
#[derive(Debug)]
pub(crate) struct OpenRequest {
    pub since: Timestamp,
    pub caller: Option<Caller>,
    last_reported: Timestamp,
}

impl RecentTraffic {
    pub fn record_load(&mut self, second: i64, load: &Load, now: Timestamp) {
        if load.arrivals > 0 || load.concurrency > 0.0 {
            self.last_busy = Some(now);
        }
        self.counts.add(second, load.arrivals, load.errors);
    }

    pub fn record_caller(&mut self, caller: &Caller, now: Timestamp) {
        if let Some(recent) = self.recent_callers.iter_mut().find(|recent| recent.caller == *caller) {
            recent.last = now;
            recent.samples = recent.samples.saturating_add(1);
            return;
        }
        // One-off callers are evicted first, so that they cannot push out a poller, which is the caller worth naming.
        if self.recent_callers.len() == MAX_CALLERS {
            self.recent_callers.sort_by_key(|recent| Reverse((recent.is_due_back(now), recent.last)));
            self.recent_callers.pop();
        }
        self.recent_callers.push(RecentCaller { caller: caller.clone(), first: now, last: now, samples: 1 });
    }

    /// Counts each caller as having come only once. A browser that reloads the waiting page would otherwise
    /// look like a monitor.
    pub fn restart_intervals(&mut self) {
        for recent in &mut self.recent_callers {
            (recent.first, recent.samples) = (recent.last, 1);
        }
    }

    /// Records one gateway's oldest open request, unless another gateway has an older one.
    pub fn record_open_request(&mut self, since: Timestamp, caller: Option<&Caller>, now: Timestamp) {
        let is_younger = |than: &OpenRequest| elapsed(than.since, since) > Duration::from_secs(1);
        if !self.oldest(now).is_some_and(is_younger) {
            self.oldest = Some(OpenRequest { since, caller: caller.cloned(), last_reported: now });
        }
    }

    pub fn forget_callers(&mut self) {
        self.recent_callers = Vec::new();
    }

    pub fn oldest(&self, now: Timestamp) -> Option<&OpenRequest> {
        self.oldest.as_ref().filter(|open| elapsed(open.last_reported, now) < ENDED_AFTER)
    }

    /// The callers that were seen within the given time, the most frequent first.
    pub fn callers(&self, within: Duration, now: Timestamp) -> Vec<&RecentCaller> {
        let mut callers: Vec<_> =
            self.recent_callers.iter().filter(|recent| elapsed(recent.last, now) <= within).collect();
        callers.sort_by_key(|recent| Reverse((recent.samples, recent.last)));
        callers
    }
}

impl RecentCaller {
    /// The mean time between its requests, once it has been seen three times.
    pub fn interval(&self) -> Option<Duration> {
        (self.samples >= 3).then(|| elapsed(self.first, self.last) / (self.samples - 1))
    }

    /// Whether it looks like a poller that is still active: it has been away for less than three of its usual
    /// intervals.
    fn is_due_back(&self, now: Timestamp) -> bool {
        self.samples > 1 && elapsed(self.last, now) < elapsed(self.first, self.last) * 3 / (self.samples - 1)
    }
}
