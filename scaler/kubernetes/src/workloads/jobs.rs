//! Runs the leader's jobs on workloads: one at a time for each Revision, a few at once overall, and with back-off
//! after a failure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tidegate_api::{Key, Revision, Settings};
use tidegate_core::Tier;
use tidegate_scaler::Backoff;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tracing::{debug, warn};

use super::Workloads;
use super::child::ChildKind;
use super::images;
use super::input::{JobOutput, JobResult, TrackerInput};
use super::reconcile::{self, JobError};
use super::state::{Job, WorkloadState, with_defaults};

/// Kept low, so that the scale write of a wake never queues behind these at the API server.
const MAX_CONCURRENT_WRITES: usize = 4;
const MAX_CONCURRENT_LOOKUPS: usize = 16;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The delay after a write, which lets the watch show its result. It also limits the write rate if another controller
/// keeps undoing our changes.
const DELAY_AFTER_WRITE: Duration = Duration::from_secs(1);
const DELAY_AFTER_CONFLICT: Duration = Duration::from_millis(100);
const DELAY_AFTER_FAILURE: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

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
            [MAX_CONCURRENT_WRITES, MAX_CONCURRENT_LOOKUPS].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { handle, leading, writes, lookups, busy: BTreeMap::new() }
    }

    /// Starts the entry's next job, if it has one and this scaler leads.
    pub fn advance(&mut self, key: &Key, entry: &mut WorkloadState, settings: Arc<Settings>) {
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
        let tier = if let Job::Put(ChildKind::Deployment(tier), _) = job { tier } else { Tier::Full };
        let (client, revision) = (self.handle.client.clone(), with_defaults(revision, &settings));
        let owner = key.clone();
        self.spawn(key, entry, async move {
            let _permit = queue.acquire().await;
            let outcome = perform(client, &revision, job, &settings).await;
            TrackerInput::JobResult(
                owner,
                JobResult { revision_uid: revision.metadata.uid.clone(), tier, outcome },
            )
        });
    }

    /// Records a job's result, and starts the delay before the Revision's next job.
    pub fn finish(&mut self, key: &Key, entry: &mut WorkloadState, result: JobResult) {
        let JobResult { revision_uid, tier, outcome } = result;
        if revision_uid.as_deref() != entry.uid() {
            return;
        }
        let progress = &mut entry.progress;
        let delay = match outcome {
            Ok(success) => {
                progress.fault = None;
                progress.failures = 0;
                match success {
                    JobOutput::PinnedImages(images) => {
                        progress.images = Some(images);
                        return self.release(key);
                    }
                    JobOutput::Put(kind, Some(sync_hash)) => {
                        progress.synced_at.insert(kind, sync_hash);
                    }
                    JobOutput::Put(_, None) => {}
                }
                DELAY_AFTER_WRITE
            }
            Err(error) => {
                let delay = retry_delay(&error, progress.failures);
                progress.failures += 1;
                match error {
                    JobError::Fault(fault) => progress.fault = Some((tier, fault)),
                    JobError::Conflict => debug!("the workload of {key} changed during a write"),
                    JobError::Unavailable(why) => {
                        warn!("cannot write the workload of {key}, and will try again: {why}")
                    }
                }
                delay
            }
        };
        let owner = key.clone();
        self.spawn(key, entry, async move {
            tokio::time::sleep(delay).await;
            TrackerInput::DelayEnded(owner)
        });
    }

    pub fn release(&mut self, key: &Key) {
        self.busy.remove(key);
    }

    fn spawn(
        &mut self,
        key: &Key,
        entry: &WorkloadState,
        work: impl Future<Output = TrackerInput> + Send + 'static,
    ) {
        let (mut task, handle) = (JoinSet::new(), self.handle.clone());
        task.spawn(async move { handle.send(work.await) });
        self.busy.insert(key.clone(), (entry.uid().map(str::to_owned), task));
    }
}

/// The delay after a job has failed with `error`, when `earlier_failures` came just before it.
fn retry_delay(error: &JobError, earlier_failures: u32) -> Duration {
    let first = if matches!(error, JobError::Conflict) { DELAY_AFTER_CONFLICT } else { DELAY_AFTER_FAILURE };
    let mut backoff = Backoff::new(first, MAX_RETRY_DELAY);
    // Ten doublings take either first delay to the maximum.
    for _ in 0..earlier_failures.min(10) {
        backoff.advance();
    }
    backoff.current()
}

async fn perform(
    client: Client,
    revision: &Revision,
    job: Job,
    settings: &Settings,
) -> Result<JobOutput, JobError> {
    match job {
        Job::PinImages => images::pin(client, revision, &settings.deployment)
            .await
            .map(JobOutput::PinnedImages)
            .map_err(JobError::Fault),
        Job::Put(kind, desired) => {
            let put =
                tokio::time::timeout(WRITE_TIMEOUT, reconcile::put(client, revision, kind, desired.as_ref()));
            let stored =
                put.await.map_err(|_| JobError::Unavailable("Kubernetes does not answer".into()))??;
            Ok(JobOutput::Put(kind, desired.zip(stored).map(|(desired, stored)| desired.sync_hash(&stored))))
        }
    }
}
