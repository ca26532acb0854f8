//! A weighted round robin that is exact and takes no lock.

use std::sync::atomic::{AtomicU64, Ordering};

use tidegate_plugin::{Context, HeadUse, Plugin, Refusal, RequestHeader, RequestState};
use tidegate_proto::Rule;

/// Chooses a target for each request.
///
/// Each target owns a range of the positions `0..length`, as long as its weight. Request `n` takes the position
/// `n * stride % length`. The stride is coprime with the length, so any `length` requests in a row take each position
/// exactly once. It is also near the golden section of the length, which spreads each target's turns evenly.
#[derive(Debug)]
pub struct Split {
    range_ends: Vec<u64>,
    length: u64,
    stride: u64,
    requests: AtomicU64,
}

impl Split {
    /// The rule's split, unless it gives no weight to any pool.
    pub fn for_rule(rule: &Rule) -> Option<Self> {
        Self::new(&rule.split.iter().map(|target| target.weight).collect::<Vec<_>>())
    }

    /// Shares by these weights, unless all are zero.
    pub fn new(weights: &[u32]) -> Option<Self> {
        let unit = weights.iter().fold(0, |unit, &weight| gcd(unit, weight.into()));
        let mut length = 0;
        let mut range_ends = Vec::with_capacity(weights.len());
        for &weight in weights {
            length += u64::from(weight).checked_div(unit)?;
            range_ends.push(length);
        }
        let golden = (length as f64 * 0.618_034).round() as u64;
        let stride = (golden..=length).find(|&stride| gcd(stride, length) == 1)?;
        Some(Self { range_ends, length, stride, requests: AtomicU64::new(0) })
    }

    /// The index of the weight whose turn it is.
    pub fn next(&self) -> usize {
        self.at(self.next_turn())
    }

    /// The index of the weight that has this turn.
    pub fn at(&self, turn: u64) -> usize {
        self.owner_of(self.position_at(turn))
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn next_turn(&self) -> u64 {
        // With a single target the counter is not needed, and threads would contend for it.
        if self.length == 1 { 0 } else { self.requests.fetch_add(1, Ordering::Relaxed) }
    }

    pub(crate) fn position_at(&self, turn: u64) -> u64 {
        (u128::from(turn) * u128::from(self.stride) % u128::from(self.length)) as u64
    }

    pub(crate) fn owner_of(&self, position: u64) -> usize {
        self.range_ends.partition_point(|&end| end <= position)
    }
}

impl Plugin for Split {
    fn on_request(&self, _request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        context.target = Some(context.affinity.map_or_else(|| self.next(), |key| self.at(key.into())));
        Ok(())
    }

    fn on_connection(&self, state: &mut RequestState) -> Result<(), Refusal> {
        state.context.target = Some(self.next());
        Ok(())
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::none()
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn count(split: &Split, requests: u32) -> Vec<u32> {
        let mut counts = vec![0; split.range_ends.len()];
        for _ in 0..requests {
            counts[split.next()] += 1;
        }
        counts
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_run_as_long_as_the_total_weight_is_exact(
            weights in prop::collection::vec(0..100_u32, 1..6),
            earlier in 0..300_u32,
        ) {
            let total = weights.iter().sum();
            prop_assume!(total > 0);
            let split = Split::new(&weights).unwrap();
            count(&split, earlier);
            prop_assert_eq!(count(&split, total), weights);
        }
    }

    #[test]
    fn a_canary_never_strays_far_from_its_share() {
        for percent in 1..100 {
            let split = Split::new(&[percent, 100 - percent]).unwrap();
            let mut taken = 0;
            for sent in 1..=100 {
                taken += u32::from(split.next() == 0);
                assert!((taken * 100).abs_diff(sent * percent) <= 300, "{taken} of {sent} at {percent}%");
            }
        }
    }

    #[test]
    fn threads_share_one_exact_count() {
        let split = Split::new(&[90, 10]).unwrap();
        let canary: u32 = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(|| count(&split, 2525)[1]));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert_eq!(canary, 1010);
    }

    #[test]
    fn no_weight_is_no_split() {
        assert!(Split::new(&[]).is_none());
        assert!(Split::new(&[0, 0]).is_none());
    }

    #[test]
    fn the_largest_weights_do_not_overflow() {
        let split = Split::new(&[u32::MAX, u32::MAX - 1]).unwrap();
        assert!(count(&split, 1000)[0].abs_diff(500) < 5);
    }
}
