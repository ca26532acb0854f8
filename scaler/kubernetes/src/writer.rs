//! Carries out the engine's writes. Writes that a request may be waiting for have their own queue, so that they never
//! wait behind the others.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tidegate_api::{Key, scaled};
use tidegate_core::{Action, Observation, Tier, Write, WriteError};
use tidegate_scaler::Observer;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;

use crate::doze;
use crate::errors::write_error;
use crate::objects::{self, Verb};
use crate::workloads::{DrainMarkChange, ExistingWorkloads, Workloads};

const MAX_URGENT_WRITES: usize = 32;
const MAX_OTHER_WRITES: usize = 8;
/// Longer than the API server's timeout for an unreachable webhook, after which the write still succeeds.
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Writer {
    pub client: Client,
    pub workloads: Workloads,
    pub existing: ExistingWorkloads,
    pub observer: Observer,
    pub leading: watch::Receiver<bool>,
}

struct Queues {
    urgent: Semaphore,
    others: Semaphore,
}

impl Queues {
    fn new() -> Self {
        Self { urgent: Semaphore::new(MAX_URGENT_WRITES), others: Semaphore::new(MAX_OTHER_WRITES) }
    }

    fn for_action(&self, action: &Action) -> &Semaphore {
        if action.is_urgent() { &self.urgent } else { &self.others }
    }
}

impl Writer {
    pub async fn run(self, mut writes: mpsc::UnboundedReceiver<Write>) {
        let queues = Arc::new(Queues::new());
        while let Some(Write { id, action }) = writes.recv().await {
            let (writer, queues) = (self.clone(), queues.clone());
            tokio::spawn(async move {
                let _permit = queues.for_action(&action).acquire().await;
                let outcome = timeout(WRITE_TIMEOUT, writer.execute(&action)).await;
                let outcome = outcome.unwrap_or_else(|_| Err(WriteError::Unavailable("no answer".into())));
                if let Err(WriteError::Refused(why) | WriteError::Unavailable(why)) = &outcome {
                    tracing::warn!(error = why, "a write failed, and will be tried again");
                }
                writer.observer.observe(Observation::Outcome(id, outcome));
            });
        }
    }

    async fn execute(&self, action: &Action) -> Result<(), WriteError> {
        // We may have lost the Lease while this write was queued. Only the wake from 0 to 1 is allowed on any scaler.
        if !*self.leading.borrow() && !matches!(action, Action::Scale { tier: Tier::Full, replicas: 1, .. }) {
            return Err(WriteError::Conflict);
        }
        let (verb, object) = match action {
            Action::Scale { revision, tier, replicas, version } => {
                return match scaled::owning_service(revision) {
                    Some(service) => self.existing.scale(&service, *replicas, version).await,
                    None => self.workloads.scale(revision, *tier, *replicas, version).await,
                };
            }
            Action::Mark { revision, tier, instance, name, draining, replaces, version } => {
                let marking = DrainMarkChange { instance, name, from: *replaces, to: *draining };
                return match scaled::owning_service(revision) {
                    Some(service) => self.existing.mark(&service, marking, version).await,
                    None => self.workloads.mark(revision, *tier, marking, version).await,
                };
            }
            Action::Fence { revision, version } => {
                return match scaled::owning_service(revision) {
                    Some(service) => self.existing.fence(&service, version).await,
                    None => self.workloads.fence(revision, Tier::Full, version).await,
                };
            }
            Action::Doze { revision, instance, name, doze } => {
                return doze::write(&self.client, &Key::new(&revision.namespace, name), instance, *doze)
                    .await;
            }
            Action::Create(object) => (Verb::Create, object),
            Action::Update(object) => (Verb::Update, object),
            Action::UpdateStatus(object) => (Verb::UpdateStatus, object),
            Action::Delete(object) => (Verb::Delete, object),
        };
        objects::write(&self.client, verb, object).await.map_err(write_error)
    }
}

#[cfg(test)]
mod tests {
    use tidegate_api::Service;

    use super::*;

    #[test]
    fn a_wake_goes_ahead_of_a_backlog() {
        let (queues, status) = (Queues::new(), Action::UpdateStatus(Service::default().into()));
        let under_way =
            Vec::from_iter((0..500).filter_map(|_| queues.for_action(&status).try_acquire().ok()));
        assert_eq!(under_way.len(), MAX_OTHER_WRITES);
        let revision = Key::new("default", "app-00001");
        let wake = Action::Scale { revision, tier: Tier::Full, replicas: 1, version: String::new() };
        assert!(queues.for_action(&wake).try_acquire().is_ok());
    }
}
