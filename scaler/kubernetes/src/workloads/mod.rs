//! A Deployment for each Revision, and its pods as the core's instances.
//!
//! Every scaler watches and probes, so that routing never waits on a leader. Only the leader creates
//! and repairs. Replica counts are the core's to decide, and are written through [`Workloads::scale`].

mod actions;
mod child;
mod entry;
mod images;
mod jobs;
mod keda;
mod pods;
mod reconcile;
mod render;
mod scaled_objects;
mod tracker;
mod users;
mod watch;

use std::sync::Arc;

use kube::Client;
use tidegate_api::{Key, Revision, Settings};
use tidegate_scaler::Observer;
use tokio::sync::mpsc;
use tokio::sync::watch::{Receiver, Sender, channel};

pub use self::actions::Marking;
use self::actions::Versions;
use self::scaled_objects::ScalingToZero;
use self::tracker::{Event, Tracker};
pub use self::users::UsersWorkloads;

/// A handle on the workloads of all Revisions.
#[derive(Clone)]
pub struct Workloads {
    client: Client,
    events: mpsc::UnboundedSender<Event>,
    versions: Versions,
    synced: Receiver<bool>,
    scaling_to_zero: Sender<ScalingToZero>,
}

impl Workloads {
    /// The handle, and the work that must be run for it to be of use. That never ends.
    pub fn new(
        client: Client,
        observer: Observer,
        settings: Receiver<Arc<Settings>>,
        leading: Receiver<bool>,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (events, inbox) = mpsc::unbounded_channel();
        let (announce, synced) = channel(false);
        let (versions, scaling_to_zero) = Default::default();
        let workloads = Self { client, events, versions, synced, scaling_to_zero };
        let tracker = Tracker::new(workloads.clone(), observer, settings, leading, announce);
        (workloads, tracker.run(inbox))
    }

    /// A Revision was created or changed.
    pub fn revision(&self, revision: Arc<Revision>) {
        self.send(Event::Revision(Key::from_meta(&revision.metadata), Some(revision)));
    }

    /// A Revision is gone.
    pub fn revision_gone(&self, key: &Key) {
        self.send(Event::Revision(key.clone(), None));
    }

    /// Every Revision that existed at start-up has been passed to [`Self::revision`].
    pub fn revisions_listed(&self) {
        self.send(Event::RevisionsListed);
    }

    /// Waits until the workload of each of those Revisions has been observed.
    pub async fn synced(&self) {
        if self.synced.clone().wait_for(|&synced| synced).await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    fn send(&self, event: Event) {
        let _ = self.events.send(event);
    }
}
