//! A leaky bucket for each client, in memory that does not grow.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidegate_proto::RateLimit;

const SETS: usize = 8192;
const BUCKETS_PER_SET: usize = 8;

/// The buckets of every zone, as a set-associative cache of about 1.5 MiB.
#[non_exhaustive]
pub struct Buckets {
    started: Instant,
    hasher: RandomState,
    sets: Vec<Mutex<[Bucket; BUCKETS_PER_SET]>>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    key: u64,
    empty_at: Duration,
}

impl Default for Buckets {
    fn default() -> Self {
        let sets = (0..SETS).map(|_| Mutex::default()).collect();
        Self { started: Instant::now(), hasher: RandomState::new(), sets }
    }
}

impl Buckets {
    /// Says whether `limit` admits one more request of `client`, and counts it if so.
    pub fn admit(&self, limit: &RateLimit, client: Option<IpAddr>) -> bool {
        let is_exempt = client.is_some_and(|client| limit.exempt.iter().any(|range| range.contains(&client)));
        is_exempt || self.try_add(self.hasher.hash_one((&limit.zone, client)), limit, self.started.elapsed())
    }

    /// Adds one request, if there is room. A new client evicts the emptiest bucket in its set.
    fn try_add(&self, key: u64, limit: &RateLimit, now: Duration) -> bool {
        let mut set = self.sets[key as usize % SETS].lock();
        let Some(bucket) = set.iter_mut().min_by_key(|bucket| (bucket.key != key, bucket.empty_at)) else {
            return true;
        };
        let level = if bucket.key == key { bucket.empty_at.saturating_sub(now) } else { Duration::ZERO };
        let has_room = level <= limit.interval.saturating_mul(limit.burst);
        if has_room {
            *bucket = Bucket { key, empty_at: (now + level).saturating_add(limit.interval) };
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_gets_its_burst_and_then_its_rate_whatever_others_do() {
        let limit = RateLimit {
            zone: String::new(),
            interval: Duration::from_millis(100),
            burst: 5,
            exempt: Vec::new(),
        };
        let buckets = Buckets::default();
        let admitted =
            |millis| (0..20).filter(|_| buckets.try_add(1, &limit, Duration::from_millis(millis))).count();
        assert_eq!(admitted(0), 6);
        for other in 1..100 {
            assert!(buckets.try_add(1 + other * SETS as u64, &limit, Duration::ZERO));
        }
        assert_eq!([admitted(50), admitted(100), admitted(400), admitted(9000)], [0, 1, 3, 6]);
    }
}
