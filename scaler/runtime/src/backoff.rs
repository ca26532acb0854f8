//! The exponential back-off that both back ends use for retries, polling and restarts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// An endless series of delays that doubles up to a maximum.
#[derive(Debug)]
#[non_exhaustive]
pub struct Backoff {
    current: Duration,
    later: ExponentialBackoff,
}

impl Backoff {
    /// Starts a series whose first delay is `first`.
    pub fn new(first: Duration, max: Duration) -> Self {
        let mut later =
            ExponentialBuilder::new().with_min_delay(first).with_max_delay(max).without_max_times().build();
        Self { current: later.next().unwrap_or(max), later }
    }

    /// The delay to wait now.
    pub fn current(&self) -> Duration {
        self.current
    }

    /// Moves on to the next delay.
    pub fn advance(&mut self) {
        self.current = self.later.next().unwrap_or(self.current);
    }

    /// Waits for the current delay, and then moves on to the next. A cancelled wait does not move on.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.current).await;
        self.advance();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_and_then_stay_at_the_maximum() {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        for expected_millis in [100, 200, 400, 800, 1000, 1000, 1000] {
            assert_eq!(backoff.current().as_millis(), expected_millis);
            backoff.advance();
        }
    }

    #[tokio::test]
    async fn only_a_completed_wait_lengthens_the_delay() {
        let first = Duration::from_millis(250);
        let mut backoff = Backoff::new(first, Duration::from_secs(1));
        assert!(futures::poll!(Box::pin(backoff.wait())).is_pending());
        assert_eq!(backoff.current(), first);
        backoff.wait().await;
        assert_eq!(backoff.current(), 2 * first);
    }
}
