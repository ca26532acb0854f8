//! A document from an identity provider, such as its keys. It is fetched only when a request needs it, so a provider
//! that sleeps is left asleep.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// Anyone can send a token with an unknown key, and must not thereby flood the provider.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
/// How long a request waits for a newer version of a document that is at hand.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);

/// The last good version of a document.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fetched<T> {
    current: RwLock<Option<(Arc<T>, Instant)>>,
    /// When the last attempt ended. It is locked during an attempt, so there is one at a time.
    last_attempt: Mutex<Option<Instant>>,
}

impl<T> Fetched<T> {
    /// The document, if it is younger than `max_age`.
    pub fn fresh(&self, max_age: Duration) -> Option<Arc<T>> {
        let current = self.current.read();
        current
            .as_ref()
            .filter(|(_, fetched)| fetched.elapsed() < max_age)
            .map(|(document, _)| document.clone())
    }

    /// The document, which is fetched again unless it is younger than `max_age` or that has just been tried. If that
    /// fails, the cause is logged for `plugin` and the last good version is used.
    pub async fn get(
        &self,
        max_age: Duration,
        plugin: &str,
        fetch: impl Future<Output = Result<T, String>>,
    ) -> Option<Arc<T>> {
        if let Some(document) = self.fresh(max_age) {
            return Some(document);
        }
        let mut last_attempt = self.last_attempt.lock().await;
        if last_attempt.is_none_or(|ended| ended.elapsed() >= MIN_INTERVAL) {
            let limit = if self.fresh(Duration::MAX).is_some() { REFRESH_TIMEOUT } else { Duration::MAX };
            match timeout(limit, fetch).await.unwrap_or_else(|_| Err("no response came in time".into())) {
                Ok(document) => *self.current.write() = Some((Arc::new(document), Instant::now())),
                Err(cause) => tracing::warn!(plugin, cause, "cannot read from the identity provider"),
            }
            *last_attempt = Some(Instant::now());
        }
        self.fresh(Duration::MAX)
    }

    /// Whether a request that can do with the last good version should not wait for a newer one.
    pub fn is_being_fetched(&self) -> bool {
        self.last_attempt.try_lock().is_err()
    }
}

impl<T> Default for Fetched<T> {
    fn default() -> Self {
        Self { current: RwLock::default(), last_attempt: Mutex::default() }
    }
}

/// An error with all its causes, on one line.
pub fn describe(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ").chars().take(400).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn attempts_are_spaced_and_the_last_good_version_outlives_a_failure() {
        let fetched = Fetched::default();
        let get = async |result: Result<u8, String>| {
            fetched.get(Duration::ZERO, "id", async { result }).await.map(|n| *n)
        };
        assert_eq!(get(Ok(1)).await, Some(1));
        assert_eq!(get(Ok(2)).await, Some(1));
        *fetched.last_attempt.lock().await = Some(Instant::now() - MIN_INTERVAL);
        assert_eq!(get(Err("down".into())).await, Some(1));
        *fetched.last_attempt.lock().await = Some(Instant::now() - MIN_INTERVAL);
        assert_eq!(get(Ok(3)).await, Some(3));
    }
}
