//! All that is known of one Revision's workload, and what follows from it. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_api::{Admit, Reserve, Revision, Settings};
use tidegate_core::{Fault, Tier, Workload};

use super::child::{Agreement, Child, Desired, Kind};
use super::images::Pinned;
use super::pods::Tracked;
use super::render;

/// The parts arrive in any order, and may belong to an earlier Revision of the same name.
#[derive(Default)]
pub(super) struct Entry {
    pub revision: Option<Arc<Revision>>,
    pub children: BTreeMap<Kind, Child>,
    /// By name.
    pub pods: BTreeMap<String, Tracked>,
    pub progress: Progress,
}

/// How far we have come with this very Revision.
#[derive(Default)]
pub(super) struct Progress {
    pub valid: bool,
    pub images: Option<Pinned>,
    pub agreed: BTreeMap<Kind, Agreement>,
    /// Why the last job failed, and whose it was.
    pub fault: Option<(Tier, Fault)>,
    /// Jobs that have failed in a row.
    pub failures: u32,
}

/// Something for the leader to do.
pub(super) enum Job {
    PinImages,
    /// `None` deletes.
    Put(Kind, Option<Desired>),
}

impl Entry {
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

    pub fn child(&self, kind: Kind) -> Option<&Child> {
        self.children
            .get(&kind)
            .filter(|child| child.owner_uid.is_some() && child.owner_uid.as_deref() == self.uid())
    }

    /// The next thing that is not as it should be.
    pub fn next_job(&mut self, settings: &Settings) -> Option<Job> {
        let revision = admitted(self.revision.as_ref()?, settings);
        self.progress.valid = revision.validate(None, settings).is_ok();
        if self.progress.images.is_none() {
            let deployed = self.child(Kind::Deployment(Tier::Full)).map(Child::pod_spec);
            self.progress.images = Pinned::recall(&revision, deployed, &settings.deployment);
        }
        // One that has become invalid keeps what it has.
        if revision.metadata.deletion_timestamp.is_some() || !self.progress.valid {
            return None;
        }
        let Some(images) = &self.progress.images else { return Some(Job::PinImages) };
        let deployment =
            |tier| (Kind::Deployment(tier), Some(render::deployment(&revision, tier, images, settings)));
        let mut wanted = vec![deployment(Tier::Full), (Kind::Hpa, render::hpa(&revision, settings))];
        // One that is no longer enabled is drained by the core, and then stays at zero.
        wanted.extend(Reserve::from_meta(&revision.metadata).map(|_| deployment(Tier::Reserved)));
        wanted.into_iter().find_map(|(kind, rendered)| {
            let desired = rendered.map(Desired::new);
            (!self.is_settled(kind, desired.as_ref())).then_some(Job::Put(kind, desired))
        })
    }

    pub fn workload(&self) -> Option<Workload> {
        let revision = self.revision.as_ref()?;
        let (mut full, mut reserved) = (self.tier(revision, Tier::Full), self.tier(revision, Tier::Reserved));
        let has_reserve = Reserve::from_meta(&revision.metadata).is_some() || reserved.scale.is_some();
        // Trouble with the reserved Deployment must not keep the full-size one from serving.
        if let Some((tier, fault)) = &self.progress.fault {
            let troubled = if *tier == Tier::Reserved { &mut reserved } else { &mut full };
            troubled.fault.get_or_insert_with(|| fault.clone());
        }
        let Pinned { containers, init_containers } = self.progress.images.clone().unwrap_or_default();
        let reserved = has_reserve.then(|| Box::new(reserved));
        (self.progress.valid || full.scale.is_some()).then_some(Workload {
            containers,
            init_containers,
            reserved,
            ..full
        })
    }

    fn tier(&self, revision: &Revision, tier: Tier) -> Workload {
        let deployment = self.child(Kind::Deployment(tier));
        let pods = self.pods.values().filter(|pod| Some(pod.seen.revision_uid.as_str()) == self.uid());
        Workload {
            scale: deployment.map(|deployment| deployment.scale.clone()),
            fault: deployment.and_then(|deployment| deployment.fault.clone()),
            instances: pods
                .filter(|pod| pod.seen.tier == tier)
                .map(|pod| pod.instance(revision.spec.port()))
                .collect(),
            ..Workload::default()
        }
    }

    fn is_settled(&mut self, kind: Kind, desired: Option<&Desired>) -> bool {
        let (Some(stored), Some(desired)) = (self.child(kind), desired) else {
            return self.child(kind).is_none() && desired.is_none();
        };
        let now = desired.agreement(stored);
        if !self.progress.agreed.contains_key(&kind) && desired.seems_met_by(stored) {
            self.progress.agreed.insert(kind, now.clone());
        }
        self.progress.agreed.get(&kind) == Some(&now)
    }
}

/// The Revision with its defaults, which it lacks if it was stored while the webhook was away.
pub(super) fn admitted(revision: &Arc<Revision>, settings: &Settings) -> Arc<Revision> {
    let mut revision = revision.clone();
    if !revision.spec.has_defaults() {
        Arc::make_mut(&mut revision).apply_defaults(None, settings);
    }
    revision
}
