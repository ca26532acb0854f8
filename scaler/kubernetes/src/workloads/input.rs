//! The messages that watches, jobs and pod tasks send to the tracker's loop.

use std::sync::Arc;

use tidegate_api::{Key, Revision};
use tidegate_core::Tier;
use tidegate_proto::EndpointId;

use super::child::{Child, ChildKind, SyncHash};
use super::images::PinnedImages;
use super::pods::{Diagnosis, PodSnapshot, PodTask, PodTaskResult};
use super::reconcile::JobError;
use super::watch::LabelledKey;

/// Each [`Key`] is a Revision's, and `None` means that the object is gone.
pub(super) enum TrackerInput {
    Revision(Key, Option<Arc<Revision>>),
    RevisionsListed,
    Child(Key, ChildKind, Option<Child>),
    ChildrenListed(ChildKind),
    Pod(LabelledKey, Option<Box<PodSnapshot>>),
    PodsListed,
    PodTaskResult(LabelledKey, EndpointId, PodTask, PodTaskResult),
    Diagnosed(LabelledKey, EndpointId, Diagnosis),
    JobResult(Key, JobResult),
    /// The delay after a job is over.
    DelayEnded(Key),
}

/// How a job ended.
pub(super) struct JobResult {
    /// The result is ignored if the Revision has since been replaced by another of the same name.
    pub revision_uid: Option<String>,
    pub tier: Tier,
    pub outcome: Result<JobOutput, JobError>,
}

/// What a successful job produced.
pub(super) enum JobOutput {
    PinnedImages(PinnedImages),
    /// A child was written or, with `None`, deleted.
    Put(ChildKind, Option<SyncHash>),
}
