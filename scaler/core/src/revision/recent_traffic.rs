//! A Revision's recent requests: how many, from whom, and which of them has been open longest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_proto::{Caller, Load};

use crate::time::elapsed;

/// How many seconds of load are kept.
const SECONDS: i64 = 60;
const MAX_CALLERS: usize = 8;
/// Gateways report their oldest request every second, so one that goes unreported for this long has ended.
const ENDED_AFTER: Duration = Duration::from_millis(2500);

#[derive(Debug, Default)]
pub(crate) struct RecentTraffic {
    /// Arrivals and errors, for each second that had any.
    seconds: BTreeMap<i64, (u32, u32)>,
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
        if load.arrivals > 0 || load.errors > 0 {
            let (arrivals, errors) = self.seconds.entry(second).or_default();
            *arrivals = arrivals.saturating_add(load.arrivals);
            *errors = errors.saturating_add(load.errors);
        }
        while self.seconds.first_key_value().is_some_and(|(oldest, _)| *oldest < second - SECONDS - 1) {
            self.seconds.pop_first();
        }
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

    /// The arrivals in each of the last 60 seconds, and the total of their errors. The list is empty if there were
    /// none.
    pub fn arrivals_and_errors(&self, now: Timestamp) -> (Vec<u32>, u32) {
        let seconds = now.as_second() - SECONDS..now.as_second();
        if self.seconds.range(seconds.clone()).next().is_none() {
            return (Vec::new(), 0);
        }
        let at_second = |second| self.seconds.get(&second).copied().unwrap_or_default();
        let errors = seconds.clone().map(|second| at_second(second).1).fold(0, u32::saturating_add);
        (seconds.map(|second| at_second(second).0).collect(), errors)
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
