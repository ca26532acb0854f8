//! Requests and errors in each of the last 60 seconds.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use tidegate_proto::RequestCounts;

const SECONDS: i64 = 60;

/// Only the seconds that had any are kept.
#[derive(Debug, Default)]
pub(crate) struct RecentCounts(BTreeMap<i64, RequestCounts>);

impl RecentCounts {
    pub fn add(&mut self, second: i64, requests: u32, errors: u32) {
        if requests > 0 || errors > 0 {
            self.0.entry(second).or_default().add(requests, errors);
        }
        while self.0.first_key_value().is_some_and(|(oldest, _)| *oldest < second - SECONDS - 1) {
            self.0.pop_first();
        }
    }

    /// Whether none of its seconds will be shown again.
    pub fn is_outdated(&self, now: Timestamp) -> bool {
        self.0.last_key_value().is_none_or(|(newest, _)| *newest < shown(now).start)
    }

    /// The requests of each second, oldest first, and the total of their errors. The list is empty if there were none.
    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>, now: Timestamp) -> (Vec<u32>, u32) {
        let (mut requests, mut errors) = (Vec::new(), 0_u32);
        for (second, counts) in all.into_iter().flat_map(|counts| counts.0.range(shown(now))) {
            requests.resize(SECONDS as usize, 0_u32);
            let of_second = &mut requests[(second - shown(now).start) as usize];
            *of_second = of_second.saturating_add(counts.requests);
            errors = errors.saturating_add(counts.errors);
        }
        (requests, errors)
    }
}

/// The present second is left out, since not every gateway has reported it yet.
fn shown(now: Timestamp) -> Range<i64> {
    now.as_second() - SECONDS..now.as_second()
}
