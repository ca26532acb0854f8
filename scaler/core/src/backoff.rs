//! Exponential back-off, computed from a count of earlier attempts.
//!
//! The core keeps such counts in statuses and between steps, so it cannot keep a running iterator of delays.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Any delay has reached its maximum by then. A count can come from an annotation, and must not set the work done.
const MAX_DOUBLINGS: u32 = 64;

/// The delay `first`, doubled `doublings` times but never above `max`, in whole milliseconds.
pub(crate) fn delay(first: Duration, max: Duration, doublings: u32) -> Duration {
    let delays = ExponentialBuilder::new().with_min_delay(first).with_max_delay(max).without_max_times();
    let delay = delays.build().nth(doublings.min(MAX_DOUBLINGS) as usize).unwrap_or(max);
    // `backon` multiplies in `f32`, which turns twice 50 ms into 100.000001 ms.
    Duration::from_millis((delay.as_secs_f64() * 1e3).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_doubles_exactly_until_it_reaches_its_maximum() {
        for (first, max) in [(50, 1000), (50, 30_000), (1000, 30_000), (1000, 600_000), (60_000, 3_600_000)] {
            let (first, max) = (Duration::from_millis(first), Duration::from_millis(max));
            for doublings in (0..100).chain([u32::MAX]) {
                let expected = first.saturating_mul(2_u32.saturating_pow(doublings)).min(max);
                assert_eq!(delay(first, max, doublings), expected, "{first:?} doubled {doublings} times");
            }
        }
    }
}
