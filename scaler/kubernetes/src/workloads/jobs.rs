//! Runs the leader's jobs on workloads: one at a time for each Revision, a few at once overall, and with back-off
//! after a failure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tidegate_api::{Key, Revision, Settings};
use tidegate_core::Tier;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tracing::{debug, warn};

use super::Workloads;
use super::child::Kind;
use super::entry::{Entry, Job, admitted};
use super::images;
use super::input::{Done, Event, Success};
use super::reconcile::{self, Setback};

/// Kept low, so that the scale write of a wake never queues behind these at the API server.
const WRITES_AT_ONCE: usize = 4;
const LOOKUPS_AT_ONCE: usize = 16;
const WRITE_LIMIT: Duration = Duration::from_secs(30);
/// The delay after a write, which lets the watch show its result. It also limits the write rate if another controller
/// keeps undoing our changes.
const AFTER_WRITE: Duration = Duration::from_secs(1);
const AFTER_CONFLICT: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Jobs {
    handle: Workloads,
    leading: watch::Receiver<bool>,
    writes: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
    /// Each Revision's running job or delay, with the Revision's UID. Dropping the `JoinSet` cancels it.
    busy: BTreeMap<Key, (Option<String>, JoinSet<()>)>,
}

impl Jobs {
    pub fn new(handle: Workloads, leading: watch::Receiver<bool>) -> Self {
        let [writes, lookups] =
            [WRITES_AT_ONCE, LOOKUPS_AT_ONCE].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { handle, leading, writes, lookups, busy: BTreeMap::new() }
    }

    /// Starts the entry's next job, if it has one and this scaler leads.
    pub fn advance(&mut self, key: &Key, entry: &mut Entry, settings: Arc<Settings>) {
        let job = entry.next_job(&settings).filter(|_| *self.leading.borrow());
        let Some((job, revision)) = job.zip(entry.revision.as_ref()) else {
            entry.progress.fault = None;
            entry.progress.failures = 0;
            if entry.revision.is_none() || !*self.leading.borrow() {
                self.busy.remove(key);
            }
            return;
        };
        if self.busy.get(key).is_some_and(|(uid, _)| uid.as_deref() == entry.uid()) {
            return;
        }
        let queue = if matches!(job, Job::PinImages) { self.lookups.clone() } else { self.writes.clone() };
        let tier = if let Job::Put(Kind::Deployment(tier), _) = job { tier } else { Tier::Full };
        let (client, revision) = (self.handle.client.clone(), admitted(revision, &settings));
        let owner = key.clone();
        self.occupy(key, entry, async move {
            let _turn = queue.acquire().await;
            let outcome = perform(client, &revision, job, &settings).await;
            Event::Done(owner, Done { revision_uid: revision.metadata.uid.clone(), tier, outcome })
        });
    }

    /// Records a job's result, and starts the delay before the Revision's next job.
    pub fn finish(&mut self, key: &Key, entry: &mut Entry, result: Done) {
        let Done { revision_uid, tier, outcome } = result;
        if revision_uid.as_deref() != entry.uid() {
            return;
        }
        let progress = &mut entry.progress;
        let pause = match outcome {
            Ok(success) => {
                progress.fault = None;
                progress.failures = 0;
                match success {
                    Success::Pinned(images) => {
                        progress.images = Some(images);
                        return self.rested(key);
                    }
                    Success::Put(kind, Some(agreement)) => {
                        progress.agreed.insert(kind, agreement);
                    }
                    Success::Put(_, None) => {}
                }
                AFTER_WRITE
            }
            Err(setback) => {
                let first = if matches!(setback, Setback::Conflict) { AFTER_CONFLICT } else { AFTER_FAILURE };
                let pause = (first * (1 << progress.failures.min(10))).min(LONGEST_PAUSE);
                progress.failures += 1;
                match setback {
                    Setback::Fault(fault) => progress.fault = Some((tier, fault)),
                    Setback::Conflict => debug!("the workload of {key} changed during a write"),
                    Setback::Unavailable(why) => {
                        warn!("cannot write the workload of {key}, and will try again: {why}")
                    }
                }
                pause
            }
        };
        let owner = key.clone();
        self.occupy(key, entry, async move {
            tokio::time::sleep(pause).await;
            Event::Rested(owner)
        });
    }

    pub fn rested(&mut self, key: &Key) {
        self.busy.remove(key);
    }

    fn occupy(&mut self, key: &Key, entry: &Entry, work: impl Future<Output = Event> + Send + 'static) {
        let (mut task, handle) = (JoinSet::new(), self.handle.clone());
        task.spawn(async move { handle.send(work.await) });
        self.busy.insert(key.clone(), (entry.uid().map(str::to_owned), task));
    }
}

async fn perform(
    client: Client,
    revision: &Revision,
    job: Job,
    settings: &Settings,
) -> Result<Success, Setback> {
    match job {
        Job::PinImages => images::pin(client, revision, &settings.deployment)
            .await
            .map(Success::Pinned)
            .map_err(Setback::Fault),
        Job::Put(kind, desired) => {
            let put =
                tokio::time::timeout(WRITE_LIMIT, reconcile::put(client, revision, kind, desired.as_ref()));
            let stored =
                put.await.map_err(|_| Setback::Unavailable("Kubernetes does not answer".into()))??;
            Ok(Success::Put(kind, desired.zip(stored).map(|(desired, stored)| desired.agreement(&stored))))
        }
    }
}
