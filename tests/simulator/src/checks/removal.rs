//! Checks that a pod is drained before a scaler has it removed.

use tidegate_api::{Kind, Object};
use tidegate_proto::{EndpointId, PoolState};

use super::{Check, ScalerView};
use crate::tidegate::pool_of;
use crate::world::time_of;
use crate::{Pod, Replica, World, reserved};

impl World {
    /// The ReplicaSet is about to delete this pod, because a scaler with this view lowered the count.
    pub(crate) fn check_removal(&mut self, id: &EndpointId, view: &ScalerView) {
        self.checks.stats.removals += 1;
        self.check_for_lost_jobs(id, view);
        let pod = &self.cluster.pods[id];
        let users = self.gateways_using(pod);
        if users.is_empty()
            || pod.record.mark.is_some_and(|mark| time_of(mark) + pod.drain_timeout <= self.now)
        {
            return;
        }
        // A scale write names a count and not a pod, so the ReplicaSet first removes one that has just appeared or
        // turned unready. That is a known limit, and no violation.
        let changed_unseen = view.pods.get(id).is_none_or(|was_ready| *was_ready && !pod.record.ready);
        match users.iter().find(|gateway| view.gateways.contains(gateway)) {
            Some(_) if changed_unseen => self.checks.stats.wrong_victims += 1,
            Some(gateway) => {
                self.violate(
                    Check::DrainThenRemove,
                    format!("{id} is removed while gateway {gateway} uses it"),
                );
            }
            None => self.checks.stats.unseen_gateways += 1,
        }
    }

    pub(crate) fn check_deletion(&mut self, object: &Object, view: &ScalerView) {
        let (kind, key) = (object.kind(), object.key());
        if self.cluster.user_owned.contains(&(kind, key.clone())) {
            self.violate(Check::UsersOwnSpec, format!("a user's {kind} {key} is deleted"));
        }
        if kind == Kind::Revision {
            let pods = self.pods(&key).into_iter().chain(self.pods(&reserved(&key)));
            for id in Vec::from_iter(pods.map(|pod| pod.record.id.clone())) {
                self.check_removal(&id, view);
            }
        }
    }

    /// The gateways that run a request on a pod, or would send it one.
    fn gateways_using(&self, pod: &Pod) -> Vec<Replica> {
        let pool = pool_of(&pod.record.revision);
        let offering = self.gateways.iter().filter(|(_, gateway)| {
            let serving = gateway.queues.get(&pool).and_then(|pool_queue| pool_queue.pool.as_ref());
            let mut endpoints = serving
                .iter()
                .filter(|pool| pool.state == PoolState::Serving)
                .flat_map(|pool| &pool.endpoints);
            pod.listening.is_some()
                && endpoints.any(|endpoint| endpoint.id == pod.record.id && !endpoint.draining)
        });
        pod.running
            .iter()
            .map(|id| self.requests[*id].gateway)
            .chain(offering.map(|(replica, _)| *replica))
            .collect()
    }
}
