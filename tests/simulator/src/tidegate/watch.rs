//! A scaler's lagging picture of the cluster, and its own probes of starting pods.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_api::{Key, Kind, Object};
use tidegate_core::{Instance, Observation, Phase, Scale, Workload};
use tidegate_proto::EndpointId;

use super::{Input, gateway_id};
use crate::cluster::{Change, reserved, revision_of};
use crate::timing::InOrder;
use crate::{PodRecord, Replica, World, millis};

#[derive(Default)]
pub(crate) struct Cache {
    pub synced: bool,
    pub objects: BTreeMap<(Kind, Key), Object>,
    pub deployments: BTreeMap<Key, (u32, u64)>,
    pub pods: BTreeMap<EndpointId, PodRecord>,
    pub members: BTreeMap<Replica, bool>,
    pub leader: Option<Replica>,
    pub probed: BTreeSet<EndpointId>,
    watches: BTreeMap<Watch, InOrder>,
}

/// One of a scaler's watches. Each delivers its own events in order, but lags independently of the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Watch {
    Objects(Kind),
    Deployments,
    Pods,
    Members,
    Lease,
}

impl World {
    pub(super) fn list_and_watch(&mut self, replica: Replica) {
        let listed = self.network.api_returns(replica).max(self.now) + self.rng.duration(&self.timing.api);
        self.at_scaler(replica, listed, move |world| {
            let settings = Observation::Settings(world.settings.clone());
            world.deliver(replica, Input::Observation(settings));
            for change in world.cluster.list() {
                world.deliver(replica, Input::Change(change));
            }
            if let Some(scaler) = world.scalers.get_mut(&replica) {
                scaler.cache.synced = true;
            }
            world.deliver(replica, Input::Observation(Observation::Synced));
            world.run_election(replica);
        });
    }

    pub(crate) fn publish(&mut self, change: Change) {
        let watch = match &change {
            Change::Object(kind, ..) => Watch::Objects(*kind),
            Change::Deployment(..) => Watch::Deployments,
            Change::Pod(_) | Change::PodGone(_) => Watch::Pods,
            Change::Members(_) => Watch::Members,
            Change::Leader(_) => Watch::Lease,
        };
        let watchers = self.scalers.iter_mut().filter(|(_, scaler)| scaler.cache.synced);
        let arrivals = watchers.map(|(replica, scaler)| {
            let seen =
                self.network.api_returns(*replica).max(self.now) + self.rng.duration(&self.timing.watch);
            (*replica, scaler.cache.watches.entry(watch).or_default().arrival(seen))
        });
        for (replica, arrives) in Vec::from_iter(arrivals) {
            self.deliver_at(replica, arrives, Input::Change(change.clone()));
        }
    }

    pub(crate) fn probe_soon(&mut self, replica: Replica, id: EndpointId) {
        let at = self.now + self.rng.duration(&(millis(1)..=millis(25)));
        self.at_scaler(replica, at, move |world| {
            let Some(cache) = world.scalers.get_mut(&replica).map(|scaler| &mut scaler.cache) else { return };
            let answers = world.cluster.pods.get(&id).is_some_and(|pod| pod.listening.is_some());
            if let Some(pod) = cache.pods.get(&id).filter(|pod| answers && is_starting(pod))
                && cache.probed.insert(id)
            {
                let revision = pod.revision.clone();
                world.deliver(replica, Input::Probed(revision));
            }
        });
    }
}

impl Cache {
    /// Returns what the engine is to be told. Pods that are worth probing go into `to_probe`.
    pub(super) fn apply(&mut self, change: Change, to_probe: &mut Vec<EndpointId>) -> Option<Observation> {
        Some(match change {
            Change::Object(kind, key, Some(object)) => {
                self.objects.insert((kind, key), object.clone());
                Observation::Object(object)
            }
            Change::Object(kind, key, None) => {
                self.objects.remove(&(kind, key.clone()));
                Observation::ObjectGone(kind, key)
            }
            Change::Deployment(key, scale) => {
                match scale {
                    Some(scale) => self.deployments.insert(key.clone(), scale),
                    None => self.deployments.remove(&key),
                };
                self.workload(key)
            }
            Change::Pod(pod) => {
                if pod.fault.is_some() {
                    self.probed.remove(&pod.id);
                }
                if is_starting(&pod) {
                    to_probe.push(pod.id.clone());
                }
                let revision = pod.revision.clone();
                self.pods.insert(pod.id.clone(), pod);
                self.workload(revision)
            }
            Change::PodGone(pod) => {
                self.pods.remove(&pod.id);
                self.workload(pod.revision)
            }
            Change::Members(members) => {
                self.members = members;
                Observation::Gateways(
                    self.members.iter().map(|(replica, ready)| (gateway_id(*replica), *ready)).collect(),
                )
            }
            Change::Leader(leader) => {
                self.leader = leader;
                return None;
            }
        })
    }

    pub(super) fn workload(&self, deployment: Key) -> Observation {
        let key = revision_of(&deployment);
        let reserved = self.tier(&reserved(&key)).map(Box::new);
        let workload = self.tier(&key).map(|full| Workload { reserved, ..full });
        Observation::Workload(key, workload)
    }

    fn tier(&self, key: &Key) -> Option<Workload> {
        self.deployments.get(key).map(|&(replicas, version)| Workload {
            scale: Some(Scale { replicas, version: version.to_string() }),
            instances: self
                .pods
                .values()
                .filter(|pod| pod.revision == *key)
                .map(|pod| self.instance(pod))
                .collect(),
            ..Workload::default()
        })
    }

    fn instance(&self, pod: &PodRecord) -> Instance {
        let phase = match pod {
            PodRecord { deleting: true, .. } => Phase::Terminating,
            PodRecord { ready: true, .. } => Phase::Ready,
            PodRecord { was_ready: true, .. } => Phase::Unready,
            _ if self.probed.contains(&pod.id) => Phase::Probed,
            _ => Phase::Starting,
        };
        Instance {
            id: pod.id.clone(),
            name: pod.id.to_string(),
            created: pod.created,
            address: pod.address,
            phase,
            scheduled: pod.address.is_some(),
            running: pod.address.is_some(),
            draining: pod.mark,
            fault: pod.fault.clone().filter(|_| phase != Phase::Probed),
            doze: pod.doze,
            size: pod.size.clone(),
        }
    }
}

fn is_starting(pod: &PodRecord) -> bool {
    pod.address.is_some() && !pod.was_ready && !pod.deleting
}
