//! Schedules a small reconciler for a few named objects. It runs when one of them changes, and periodically.

use std::fmt::{Debug, Display};
use std::time::Duration;

use futures::stream::{BoxStream, SelectAll};
use futures::{StreamExt, future};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tidegate_scaler::Backoff;
use tokio::time::{sleep, timeout};

use crate::informer::WATCH_TIMEOUT_SECONDS;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
/// The first retry delay. It is also the minimum time between two runs, so that another writer cannot make us spin.
const MIN_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

pub(crate) struct Resync {
    what: &'static str,
    period: Duration,
    changes: SelectAll<BoxStream<'static, ()>>,
}

impl Resync {
    pub fn new(what: &'static str, period: Duration) -> Self {
        Self { what, period, changes: SelectAll::new() }
    }

    /// Also makes a run due whenever the object `name` changes.
    pub fn watching<K>(mut self, api: Api<K>, name: &str) -> Self
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let only = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let events = watcher::watcher(api, only.timeout(WATCH_TIMEOUT_SECONDS));
        let changes = events.default_backoff().filter_map(|event| {
            use watcher::Event::{Apply, Delete, InitDone};
            future::ready(matches!(event, Ok(Apply(_) | Delete(_) | InitDone)).then_some(()))
        });
        self.changes.push(changes.boxed());
        self
    }

    /// Waits until a watched object changes, or the period is over.
    pub async fn wait_until_due(&mut self) {
        sleep(MIN_DELAY).await;
        let _ = timeout(self.period, self.changes.next()).await;
    }

    /// Runs `chore` until it succeeds, with back-off.
    pub async fn retry<T, E: Display, F>(&mut self, attempt: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut backoff = Backoff::new(MIN_DELAY, MAX_RETRY_DELAY);
        loop {
            match timeout(ATTEMPT_TIMEOUT, attempt()).await {
                Ok(Ok(outcome)) => return outcome,
                Ok(Err(error)) => tracing::warn!(%error, "cannot keep up {}; trying again", self.what),
                Err(_) => tracing::warn!("no answer from the API server about {}; trying again", self.what),
            }
            backoff.wait().await;
        }
    }
}
