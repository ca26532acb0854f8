//! The simulator's only source of randomness, so that a seed decides a whole run.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub(crate) struct SeededRng(Xoshiro256PlusPlus);

impl SeededRng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn range(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.random_range(range)
    }

    /// Returns true with a probability of `percent` in 100.
    pub fn chance(&mut self, percent: u32) -> bool {
        self.range(1..=100) <= percent
    }

    pub fn duration(&mut self, range: &RangeInclusive<Duration>) -> Duration {
        let micros = range.start().as_micros() as u64..=range.end().as_micros() as u64;
        Duration::from_micros(self.0.random_range(micros))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        let last = choices.len().checked_sub(1)?;
        Some(choices[self.range(0..=last as u32) as usize].clone())
    }

    pub fn one_of<T: Clone, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.range(0..=N as u32 - 1) as usize].clone()
    }
}
