//! Keeps a Deployment for each Revision, and reports its pods to the engine as instances.
//!
//! Every scaler watches and probes pods, so that routing never waits for a leader. Only the leader creates and
//! repairs Deployments. The engine decides replica counts, which are written through [`Workloads::scale`].

mod actions;
mod child;
mod existing;
mod images;
mod input;
mod jobs;
mod keda;
mod pods;
mod reconcile;
mod render;
mod scaled_objects;
mod state;
mod tracker;
mod watch;

use std::sync::Arc;

use kube::Client;
use tidegate_api::{Key, Revision, Settings};
use tidegate_scaler::Observer;
use tokio::sync::mpsc;
use tokio::sync::watch::{Receiver, Sender, channel};

pub use self::actions::DrainMarkChange;
use self::actions::Versions;
pub use self::existing::ExistingWorkloads;
use self::input::TrackerInput;
use self::scaled_objects::ScalingToZero;
use self::tracker::Tracker;

/// A handle on the workloads of all Revisions.
#[derive(Clone)]
pub struct Workloads {
    client: Client,
    events: mpsc::UnboundedSender<TrackerInput>,
    versions: Versions,
    synced: Receiver<bool>,
    scaling_to_zero: Sender<ScalingToZero>,
}

impl Workloads {
    /// Returns the handle, and the tracker's future, which the caller must run. That future ends only if a watch
    /// panics.
    pub fn new(
        client: Client,
        observer: Observer,
        settings: Receiver<Arc<Settings>>,
        leading: Receiver<bool>,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (events, inbox) = mpsc::unbounded_channel();
        let (announce, synced) = channel(false);
        let workloads = Self {
            client,
            events,
            versions: Versions::default(),
            synced,
            scaling_to_zero: Sender::default(),
        };
        let tracker = Tracker::new(workloads.clone(), observer, settings, leading, announce);
        (workloads, tracker.run(inbox))
    }

    /// A Revision was created or changed.
    pub fn revision(&self, revision: Arc<Revision>) {
        self.send(TrackerInput::Revision(Key::from_meta(&revision.metadata), Some(revision)));
    }

    /// A Revision is gone.
    pub fn revision_gone(&self, key: &Key) {
        self.send(TrackerInput::Revision(key.clone(), None));
    }

    /// Every Revision that existed at start-up has been passed to [`Self::revision`].
    pub fn revisions_listed(&self) {
        self.send(TrackerInput::RevisionsListed);
    }

    /// Waits until the workload of each of those Revisions has been observed.
    pub async fn synced(&self) {
        if self.synced.clone().wait_for(|&synced| synced).await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    fn send(&self, event: TrackerInput) {
        let _ = self.events.send(event);
    }
}
