//! Kubernetes: the API server, the Lease, Deployments and pods.

mod lease;
mod objects;
mod pods;
mod replica_set;
mod sleep;
mod users;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidegate_api::{Key, Kind, Object};
use tidegate_proto::EndpointId;

use self::lease::Lease;
pub use self::pods::{Image, Pod, PodRecord};
pub use self::replica_set::reserved;
pub(crate) use self::replica_set::{Deployment, deployment_of, revision_of};
pub(crate) use self::sleep::{Job, PAGED_OUT_SIZE};
use crate::{Replica, World};

#[derive(Default)]
pub(crate) struct Cluster {
    pub objects: BTreeMap<(Kind, Key), Object>,
    /// The objects that users made.
    pub user_owned: BTreeSet<(Kind, Key)>,
    pub deployments: BTreeMap<Key, Deployment>,
    pub pods: BTreeMap<EndpointId, Pod>,
    /// Tidegate's pods whose gateway container runs, and whether each is ready.
    pub members: BTreeMap<Replica, bool>,
    pub replicas_created: Replica,
    pub lease: Lease,
    images: BTreeMap<String, Image>,
    /// How many pods the nodes have room for.
    capacity: Option<usize>,
    ignores_busy_checks: bool,
    defers_growth: bool,
}

/// What a watch delivers.
#[derive(Clone)]
pub(crate) enum Change {
    Object(Kind, Key, Option<Object>),
    Deployment(Key, Option<(u32, u64)>),
    Pod(PodRecord),
    PodGone(PodRecord),
    Members(BTreeMap<Replica, bool>),
    Leader(Option<Replica>),
}

impl Cluster {
    /// Everything, as a new watcher lists it.
    pub fn list(&self) -> Vec<Change> {
        let objects = self
            .objects
            .iter()
            .map(|((kind, key), object)| Change::Object(*kind, key.clone(), Some(object.clone())));
        let deployments = self.deployments.iter().map(|(key, deployment)| deployment.change(key));
        let pods = self.pods.values().map(|pod| Change::Pod(pod.record.clone()));
        let rest = [Change::Members(self.members.clone()), Change::Leader(self.lease.holder)];
        objects.chain(deployments).chain(pods).chain(rest).collect()
    }
}

impl World {
    /// Schedules an event that needs the API server. During an outage it is put off until the outage ends.
    pub(crate) fn through_api(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.after(delay, |world| match world.network.outage_ends.checked_sub(world.now) {
            Some(left) if !left.is_zero() => world.through_api(left, event),
            _ => event(world),
        });
    }

    /// Records whether a gateway container runs, and whether its pod is ready.
    pub(crate) fn set_member(&mut self, replica: Replica, ready: Option<bool>) {
        let before = match ready {
            Some(ready) => self.cluster.members.insert(replica, ready),
            None => self.cluster.members.remove(&replica),
        };
        if before != ready {
            crate::world::trace!(self, "api: gateway {replica} is listed as {ready:?}");
            self.publish(Change::Members(self.cluster.members.clone()));
        }
    }
}
