//! The observed state of one Revision's workload, and the jobs and observations that follow from it. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_api::{Admit, Reserve, Revision, Settings};
use tidegate_core::{Fault, Tier, Workload};

use super::child::{Child, ChildKind, Desired, SyncHash};
use super::images::PinnedImages;
use super::pods::TrackedPod;
use super::render;

/// One Revision with its children and pods. They come from separate watches in any order, and may belong to an
/// earlier Revision of the same name, so UIDs are compared on every use.
#[derive(Default)]
pub(super) struct WorkloadState {
    pub revision: Option<Arc<Revision>>,
    pub children: BTreeMap<ChildKind, Child>,
    /// By name.
    pub pods: BTreeMap<String, TrackedPod>,
    pub progress: Progress,
}

/// The leader's progress with one Revision. It is reset when the UID changes.
#[derive(Default)]
pub(super) struct Progress {
    pub valid: bool,
    pub images: Option<PinnedImages>,
    /// For each child, the hash at which it is known to be in sync.
    pub synced_at: BTreeMap<ChildKind, SyncHash>,
    /// Why the last job failed, and the tier that it was for.
    pub fault: Option<(Tier, Fault)>,
    /// Jobs that have failed in a row.
    pub failures: u32,
}

/// Something for the leader to do.
pub(super) enum Job {
    PinImages,
    /// Creates or updates a child or, with `None`, deletes it.
    Put(ChildKind, Option<Desired>),
}

impl WorkloadState {
    pub fn set_revision(&mut self, revision: Option<Arc<Revision>>) {
        if self.uid() != revision.as_ref().and_then(|revision| revision.metadata.uid.as_deref()) {
            self.progress = Progress::default();
        }
        self.revision = revision;
    }

    pub fn uid(&self) -> Option<&str> {
        self.revision.as_ref()?.metadata.uid.as_deref()
    }

    pub fn is_empty(&self) -> bool {
        self.revision.is_none() && self.children.is_empty() && self.pods.is_empty()
    }

    pub fn child(&self, kind: ChildKind) -> Option<&Child> {
        self.children
            .get(&kind)
            .filter(|child| child.owner_uid.is_some() && child.owner_uid.as_deref() == self.uid())
    }

    /// The next job that the workload needs, if any.
    pub fn next_job(&mut self, settings: &Settings) -> Option<Job> {
        let revision = with_defaults(self.revision.as_ref()?, settings);
        self.progress.valid = revision.validate(None, settings).is_ok();
        if self.progress.images.is_none() {
            let deployed = self.child(ChildKind::Deployment(Tier::Full)).map(Child::pod_spec);
            self.progress.images = PinnedImages::without_registry(&revision, deployed, &settings.deployment);
        }
        // A Revision that is being deleted, or has become invalid, keeps its children as they are.
        if revision.metadata.deletion_timestamp.is_some() || !self.progress.valid {
            return None;
        }
        let Some(images) = &self.progress.images else { return Some(Job::PinImages) };
        let deployment =
            |tier| (ChildKind::Deployment(tier), Some(render::deployment(&revision, tier, images, settings)));
        let mut wanted = vec![deployment(Tier::Full), (ChildKind::Hpa, render::hpa(&revision, settings))];
        // A reserved Deployment that is no longer enabled is not deleted. The engine drains it, and it stays at zero.
        if Reserve::from_meta(&revision.metadata).is_some() {
            wanted.push(deployment(Tier::Reserved));
        }
        wanted.into_iter().find_map(|(kind, rendered)| {
            let desired = rendered.map(Desired::new);
            (!self.is_in_sync(kind, desired.as_ref())).then_some(Job::Put(kind, desired))
        })
    }

    /// The workload as the engine sees it.
    pub fn workload(&self) -> Option<Workload> {
        let revision = self.revision.as_ref()?;
        let (mut full, mut reserved) = (self.tier(revision, Tier::Full), self.tier(revision, Tier::Reserved));
        let has_reserve = Reserve::from_meta(&revision.metadata).is_some() || reserved.scale.is_some();
        // A job's fault is reported on its own tier, so that a problem with the reserved Deployment does not keep the
        // full-size one from serving.
        if let Some((tier, fault)) = &self.progress.fault {
            let affected = if *tier == Tier::Reserved { &mut reserved } else { &mut full };
            if affected.fault.is_none() {
                affected.fault = Some(fault.clone());
            }
        }
        let PinnedImages { containers, init_containers } = self.progress.images.clone().unwrap_or_default();
        let reserved = has_reserve.then(|| Box::new(reserved));
        (self.progress.valid || full.scale.is_some()).then_some(Workload {
            containers,
            init_containers,
            reserved,
            ..full
        })
    }

    fn tier(&self, revision: &Revision, tier: Tier) -> Workload {
        let deployment = self.child(ChildKind::Deployment(tier));
        let pods = self.pods.values().filter(|pod| Some(pod.snapshot.revision_uid.as_str()) == self.uid());
        Workload {
            scale: deployment.map(|deployment| deployment.scale.clone()),
            fault: deployment.and_then(|deployment| deployment.fault.clone()),
            instances: pods
                .filter(|pod| pod.snapshot.tier == tier)
                .map(|pod| pod.instance(revision.spec.port()))
                .collect(),
            ..Workload::default()
        }
    }

    fn is_in_sync(&mut self, kind: ChildKind, desired: Option<&Desired>) -> bool {
        let (Some(stored), Some(desired)) = (self.child(kind), desired) else {
            return self.child(kind).is_none() && desired.is_none();
        };
        let now = desired.sync_hash(stored);
        if !self.progress.synced_at.contains_key(&kind) && desired.is_contained_in(stored) {
            self.progress.synced_at.insert(kind, now.clone());
        }
        self.progress.synced_at.get(&kind) == Some(&now)
    }
}

/// The Revision with its defaults, which it lacks if it was stored while the webhook was away.
pub(super) fn with_defaults(revision: &Arc<Revision>, settings: &Settings) -> Arc<Revision> {
    let mut revision = revision.clone();
    if !revision.spec.has_defaults() {
        Arc::make_mut(&mut revision).apply_defaults(None, settings);
    }
    revision
}
