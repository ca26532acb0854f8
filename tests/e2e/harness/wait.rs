//! Waiting on conditions, with a deadline that suits a loaded machine.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Far longer than anything should take. Reaching it is a failure.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until the result is `Some`. `what` completes "timed out waiting for".
pub async fn eventually<T>(what: &str, mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    soon(what, async {
        loop {
            match poll().await {
                Some(value) => return value,
                None => sleep(Duration::from_millis(25)).await,
            }
        }
    })
    .await
}

/// Awaits a future, and fails the test if that takes longer than [`DEADLINE`].
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(DEADLINE, future).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}
