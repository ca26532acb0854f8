//! The liveness checks, which apply only while the cluster is *calm*: after every fault has healed.

use std::time::Duration;

use tidegate_proto::PoolId;

use super::Check;
use crate::tidegate::pool_of;
use crate::{Pod, RequestId, World, millis};

const MAX_NEEDLESS_WAIT: Duration = millis(100);
/// How long later requests may go ahead of a gateway that has no slot. The leader learns the age of a moving queue
/// only from the once-a-second reports.
const MAX_OVERTAKING: Duration = millis(1500);
/// The leader cannot tell the order of two requests that arrive this close together, because of network delay.
const SAME_MOMENT: Duration = millis(10);

impl World {
    /// Declares whether all faults have healed, which turns the liveness checks on or off.
    pub fn set_calm(&mut self, calm: bool) {
        self.checks.calm = calm;
        self.checks.stranded.clear();
    }

    pub(super) fn check_for_stranded_slots(&mut self) {
        let queues = self.gateways.values().flat_map(|gateway| &gateway.queues);
        let waiting = queues.filter(|(_, pool_queue)| !pool_queue.waiters.is_empty()).map(|(pool, _)| pool);
        let stranded = waiting
            .filter(|pool| self.has_free_slot(pool))
            .map(|pool| (pool.clone(), self.checks.stranded.get(pool).copied().unwrap_or(self.now)));
        self.checks.stranded = stranded.collect();
        if let Some((pool, _)) =
            self.checks.stranded.iter().find(|(_, since)| **since + MAX_NEEDLESS_WAIT < self.now)
        {
            self.violate(Check::NoStrandedSlot, format!("requests wait for {pool}, which has a free slot"));
        }
    }

    /// Checks, as this request takes a slot, that it does not overtake an older one at a gateway that has waited too
    /// long.
    pub(super) fn check_for_starvation(&mut self, id: RequestId) {
        let Some(pool) = self.requests[id].pool.as_ref().filter(|_| self.checks.calm) else { return };
        let is_overtaken =
            |waiter: &&RequestId| self.requests[**waiter].arrived + SAME_MOMENT < self.requests[id].arrived;
        let mut starved = None;
        for (replica, gateway) in &self.gateways {
            let without_slot = gateway.queues.get(pool).filter(|pool_queue| pool_queue.queue.running() == 0);
            if let Some(&oldest) =
                without_slot.and_then(|pool_queue| pool_queue.waiters.values().next()).filter(is_overtaken)
            {
                let since = *self.checks.overtaken.entry(oldest).or_insert(self.now);
                if starved.is_none() && since + MAX_OVERTAKING < self.now {
                    starved = Some(*replica);
                }
            }
        }
        if let Some(replica) = starved {
            self.violate(Check::NobodyStarves, format!("gateway {replica} gets no turn at {pool}"));
        }
    }

    fn has_free_slot(&self, pool: &PoolId) -> bool {
        let in_service =
            |pod: &&Pod| pod.listening.is_some() && pod.record.mark.is_none() && !pod.record.deleting;
        let has_room = |pod: &&Pod| pod.limit.is_some_and(|limit| pod.running.len() < limit as usize);
        self.cluster
            .pods
            .values()
            .filter(in_service)
            .filter(has_room)
            .any(|pod| pool_of(&pod.record.revision) == *pool)
    }
}
