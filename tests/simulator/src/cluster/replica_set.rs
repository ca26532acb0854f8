//! A Revision's Deployment, and the ReplicaSet controller that acts on it after a delay.

use std::cmp::Reverse;

use tidegate_api::{Admit, Key, Kind, Limits, Object, Reserve};
use tidegate_core::{Tier, deletion_cost};

use super::Change;
use crate::checks::ScalerView;
use crate::{Pod, World};

const RESERVED: &str = "+reserved";

/// The key of the Deployment for a Revision's reserved instances. The full-size one has the Revision's own key.
pub fn reserved(revision: &Key) -> Key {
    Key::new(&revision.namespace, format!("{}{RESERVED}", revision.name))
}

pub(crate) fn deployment_of(revision: &Key, tier: Tier) -> Key {
    if tier == Tier::Reserved { reserved(revision) } else { revision.clone() }
}

pub(crate) fn revision_of(deployment: &Key) -> Key {
    Key::new(&deployment.namespace, deployment.name.trim_end_matches(RESERVED))
}

pub(crate) struct Deployment {
    pub replicas: u32,
    pub version: u64,
    pub image: String,
    pub limits: Limits,
    /// The view of the scaler that last lowered the count, or `None` if someone else lowered it.
    lowered_with: Option<ScalerView>,
}

impl Deployment {
    pub(super) fn change(&self, key: &Key) -> Change {
        Change::Deployment(key.clone(), Some((self.replicas, self.version)))
    }
}

impl World {
    /// The count in a Revision's Deployment.
    pub fn replicas(&self, revision: &Key) -> u32 {
        self.cluster.deployments.get(revision).map_or(0, |deployment| deployment.replicas)
    }

    /// Sets that count from outside, as a HorizontalPodAutoscaler does.
    pub fn scale(&mut self, revision: &Key, replicas: u32) {
        self.set_replicas(revision, replicas, None);
    }

    /// A Revision's pods that are not being deleted, oldest first.
    pub fn pods(&self, revision: &Key) -> Vec<&Pod> {
        let all = self.cluster.pods.values();
        all.filter(|pod| pod.record.revision == *revision && !pod.record.deleting).collect()
    }

    /// Does what the Kubernetes back end does: every valid Revision gets a Deployment with no replicas.
    pub(super) fn deploy_soon(&mut self, key: Key) {
        let delay = self.rng.duration(&self.timing.controllers);
        self.through_api(delay, move |world| {
            let version = world.serial();
            let Some(Object::Revision(revision)) = world.stored(Kind::Revision, &key) else { return };
            if world.cluster.deployments.contains_key(&key)
                || !revision.validate(None, &world.settings).is_ok()
            {
                return;
            }
            let image = revision
                .spec
                .serving_container()
                .and_then(|container| container.image.clone())
                .unwrap_or_default();
            let limits = Limits::resolve(revision, &world.settings);
            let second = Reserve::from_meta(&revision.metadata).map(|_| reserved(&key));
            for key in [key].into_iter().chain(second) {
                let (image, limits) = (image.clone(), limits.clone());
                let deployment = Deployment { replicas: 0, version, image, limits, lowered_with: None };
                world.publish(deployment.change(&key));
                world.cluster.deployments.insert(key, deployment);
            }
        });
    }

    pub(super) fn undeploy(&mut self, key: &Key) {
        self.cluster.deployments.remove(key);
        self.publish(Change::Deployment(key.clone(), None));
        for id in Vec::from_iter(self.pods(key).iter().map(|pod| pod.record.id.clone())) {
            self.evict(&id);
        }
    }

    pub(super) fn set_replicas(&mut self, key: &Key, replicas: u32, view: Option<ScalerView>) {
        let version = self.serial();
        let Some(deployment) = self.cluster.deployments.get_mut(key) else {
            return;
        };
        if replicas < deployment.replicas {
            deployment.lowered_with = view;
        }
        deployment.replicas = replicas;
        deployment.version = version;
        let change = deployment.change(key);
        self.publish(change);
        self.reconcile_soon(key.clone());
    }

    /// The ReplicaSet acts on the count as it is now, which may be out of date by then.
    pub(super) fn reconcile_soon(&mut self, key: Key) {
        let Some(&Deployment { replicas, version, .. }) = self.cluster.deployments.get(&key) else { return };
        let delay = self.rng.duration(&self.timing.controllers);
        let at = self.network.replica_sets.arrival(self.now + delay);
        self.through_api(at - self.now, move |world| {
            let superseded =
                world.cluster.deployments.get(&key).is_none_or(|deployment| deployment.version != version);
            // A controller that is behind skips some states and acts on others.
            if world.cluster.deployments.contains_key(&key) && !(superseded && world.rng.chance(50)) {
                world.reconcile(&key, replicas as usize);
            }
        });
    }

    fn reconcile(&mut self, key: &Key, replicas: usize) {
        let mut pods = Vec::from_iter(self.pods(key).into_iter().map(|pod| pod.record.clone()));
        for _ in pods.len()..replicas {
            self.create_pod(key);
        }
        pods.sort_by_key(|pod| {
            let cost = pod.mark.map_or(0, deletion_cost);
            (pod.scheduled, pod.address.is_some(), pod.ready, cost, Reverse(pod.id.clone()))
        });
        pods.truncate(pods.len().saturating_sub(replicas));
        for victim in pods {
            if let Some(view) = self.cluster.deployments[key].lowered_with.clone() {
                self.check_removal(&victim.id, &view);
            }
            self.delete_pod(&victim.id);
        }
    }
}
