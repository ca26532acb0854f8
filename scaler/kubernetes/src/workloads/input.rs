//! The messages that watches, jobs and pod tasks send to the tracker's loop.

use std::sync::Arc;

use tidegate_api::{Key, Revision};
use tidegate_core::Tier;
use tidegate_proto::EndpointId;

use super::child::{Agreement, Child, Kind};
use super::images::Pinned;
use super::pods::{Diagnosis, Errand, Finding, Seen};
use super::reconcile::Setback;
use super::watch::Place;

/// Each [`Key`] is a Revision's, and `None` means that the object is gone.
pub(super) enum Event {
    Revision(Key, Option<Arc<Revision>>),
    RevisionsListed,
    Child(Key, Kind, Option<Child>),
    ChildrenListed(Kind),
    Pod(Place, Option<Box<Seen>>),
    PodsListed,
    Found(Place, EndpointId, Errand, Finding),
    Diagnosed(Place, EndpointId, Diagnosis),
    Done(Key, Done),
    /// The delay after a job is over.
    Rested(Key),
}

/// How a job ended.
pub(super) struct Done {
    /// The result is ignored if the Revision has since been replaced by another of the same name.
    pub revision_uid: Option<String>,
    pub tier: Tier,
    pub outcome: Result<Success, Setback>,
}

/// What a successful job produced.
pub(super) enum Success {
    Pinned(Pinned),
    /// A child was written or, with `None`, deleted.
    Put(Kind, Option<Agreement>),
}
