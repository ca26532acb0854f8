//! Checks that a capacity group keeps to its units, and that its members take turns without thrashing.

use std::time::Duration;

use tidegate_api::{CapacityGroup, Key, Kind, Membership};
use tidegate_proto::EndpointId;

use super::rollouts::service_of;
use super::{Check, ScalerView};
use crate::tidegate::pool_of;
use crate::{RequestId, World, millis, secs};

/// In a calm cluster: the longest request, the old pod's exit and the new one's start.
const MAX_SWITCH_TIME: Duration = secs(8);
/// A request that has run for this long has been reported to the leader.
const REPORT_DELAY: Duration = millis(1100);

impl World {
    pub(super) fn membership(&self, revision: &Key) -> Option<(Membership, &CapacityGroup)> {
        let service = self.stored(Kind::Service, &service_of(&self.cluster.objects, revision)?)?;
        let membership = Membership::from_meta(service.meta(), &self.settings)?;
        let group = self.settings.capacity_groups.get(&membership.group)?;
        Some((membership, group))
    }

    /// A scaler with this view is about to set a Revision's count.
    pub(crate) fn check_units(&mut self, revision: &Key, replicas: u32, view: &ScalerView) {
        let Some((own, group)) = self.membership(revision).filter(|_| replicas > self.replicas(revision))
        else {
            return;
        };
        let (mut used, mut changed_unseen) = (0, false);
        for (key, deployment) in &self.cluster.deployments {
            let Some((other, _)) = self.membership(key).filter(|(other, _)| other.group == own.group) else {
                continue;
            };
            let pods = self.cluster.pods.values().filter(|pod| pod.record.revision == *key);
            let live = self.pods(key).len() as u32;
            let wanted = if key == revision { replicas } else { deployment.replicas };
            used += (live.max(wanted) + pods.clone().count() as u32 - live) * other.units;
            changed_unseen |= pods
                .clone()
                .any(|pod| pod.evicted || !view.known_pods.contains(&pod.record.id) && pod.record.deleting);
        }
        if used > group.units && changed_unseen {
            self.checks.stats.unseen_pods += 1;
        } else if used > group.units {
            let detail = format!("scaling {revision} takes {used} units, of {}", group.units);
            self.violate(Check::UnitsHold, detail);
        }
    }

    /// This request is about to reach a pod of this Revision. Each other member may have had one turn since the Revision's
    /// last. A request may wait for more than one turn, if it is behind a long queue.
    pub(super) fn check_turn(&mut self, id: RequestId, revision: &Key) {
        let Some((_, group)) = self.membership(revision).filter(|_| self.checks.calm) else { return };
        let members = self.list(Kind::Service).len() as u32;
        let limit = group.max_wait + (group.min_stay + MAX_SWITCH_TIME) * members;
        let last_served = self.checks.last_served.insert(revision.clone(), self.now).unwrap_or_default();
        let waited = self.now - self.requests[id].arrived.max(last_served);
        if waited > limit {
            self.violate(Check::GetsItsTurn, format!("request {id} has waited {waited:?} for {revision}"));
        }
    }

    /// A scaler has decided to drain this pod.
    pub(super) fn check_stay(&mut self, revision: &Key, id: &EndpointId) {
        let Some((_, group)) = self.membership(revision).filter(|_| self.checks.calm) else { return };
        let Some(pod) = self.cluster.pods.get(id).filter(|_| self.replicas(revision) == 1) else { return };
        let oldest = self.pods(revision).iter().filter_map(|pod| pod.listening).min();
        let is_new = oldest.is_some_and(|since| self.now < since + group.min_stay);
        let pool = Some(pool_of(revision));
        let is_in_use = pod.running.iter().map(|request| &self.requests[*request]).any(|request| {
            request.pool == pool
                && request.forwarded.as_ref().is_some_and(|(at, _)| *at + REPORT_DELAY < self.now)
        });
        if is_new && is_in_use && !self.checks.has_had_several_pods.contains(revision) {
            self.violate(
                Check::StaysItsTurn,
                format!("{id} is drained while in use, before its min-stay is over"),
            );
        }
    }
}
