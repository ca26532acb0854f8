//! A leaky bucket for each client, in memory that does not grow.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;
use tidegate_plugin::{Context, Plugin, Refusal, RequestHeader};
use tidegate_proto::RateLimit;

const SETS: usize = 8192;
const WAYS: usize = 8;

/// The status is the one that ingress-nginx gives.
const LIMITED: Refusal =
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "RateLimited", "You are asking too often.");

/// Shared by all rules, so that editing a route forgives nobody.
static BUCKETS: LazyLock<Buckets> = LazyLock::new(Buckets::new);

/// Refuses a client that is more than its burst ahead of its rate.
#[derive(Debug)]
pub struct Throttle(pub RateLimit);

struct Buckets {
    started: Instant,
    hasher: RandomState,
    sets: Vec<Mutex<[Bucket; WAYS]>>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    key: u64,
    empty_at: Duration,
}

impl Plugin for Throttle {
    fn on_request(&self, _request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        let (limit, client) = (&self.0, context.origin.client);
        let is_exempt = client.is_some_and(|client| limit.exempt.iter().any(|range| range.contains(&client)));
        if is_exempt
            || BUCKETS.pour(BUCKETS.hasher.hash_one((&limit.zone, client)), limit, BUCKETS.started.elapsed())
        {
            return Ok(());
        }
        Err(Refusal { retry_after: Some(limit.interval), ..LIMITED })
    }
}

impl Buckets {
    fn new() -> Self {
        let sets = (0..SETS).map(|_| Mutex::default()).collect();
        Self { started: Instant::now(), hasher: RandomState::new(), sets }
    }

    /// Adds one request, if there is room. A new client takes the place of the emptiest bucket in its set.
    fn pour(&self, key: u64, limit: &RateLimit, now: Duration) -> bool {
        let mut set = self.sets[key as usize % SETS].lock();
        let Some(bucket) = set.iter_mut().min_by_key(|it| (it.key != key, it.empty_at)) else { return true };
        let level = if bucket.key == key { bucket.empty_at.saturating_sub(now) } else { Duration::ZERO };
        let has_room = level <= limit.interval.saturating_mul(limit.burst);
        if has_room {
            *bucket = Bucket { key, empty_at: now + level + limit.interval };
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
        let buckets = Buckets::new();
        let admitted =
            |millis| (0..20).filter(|_| buckets.pour(1, &limit, Duration::from_millis(millis))).count();
        assert_eq!(admitted(0), 6);
        for other in 1..100 {
            assert!(buckets.pour(1 + other * SETS as u64, &limit, Duration::ZERO));
        }
        assert_eq!([admitted(50), admitted(100), admitted(400), admitted(9000)], [0, 1, 3, 6]);
    }
}
