//! Leader election.

use std::collections::BTreeSet;
use std::time::Duration;

use tidegate_core::{GatewayId, Observation};

use super::Change;
use crate::tidegate::{Input, gateway_id};
use crate::world::{timestamp, trace};
use crate::{Replica, World, secs};

const LEASE_DURATION: Duration = secs(12);
/// How long a renewal lets its holder lead. It counts from the start of the renewal, so no delay can extend it.
const RENEW_DEADLINE: Duration = secs(8);
const RETRY_PERIOD: Duration = secs(2);

#[derive(Default)]
pub(crate) struct Lease {
    pub holder: Option<Replica>,
    renewed: Duration,
    quorum: BTreeSet<GatewayId>,
}

impl World {
    /// Tries for the Lease now, and again for as long as the scaler lives.
    pub(crate) fn run_election(&mut self, replica: Replica) {
        let started = self.now;
        self.at_scaler(replica, started + RETRY_PERIOD, move |world| world.run_election(replica));
        if self.scalers[&replica].paused_until > started {
            return;
        }
        let arrives = started + self.rng.duration(&self.timing.api);
        self.at_scaler(replica, arrives, move |world| {
            if world.network.api_returns(replica) <= world.now {
                world.try_acquire_or_renew(replica, started);
            }
        });
    }

    /// A leader that exits frees the Lease.
    pub(crate) fn resign(&mut self, replica: Replica) {
        if self.cluster.lease.quorum.contains(&gateway_id(replica)) {
            self.cluster.lease.quorum.clear();
        }
        self.hand_lease_to(None);
    }

    /// Reads the Lease, and writes it if it is free.
    fn try_acquire_or_renew(&mut self, replica: Replica, started: Duration) {
        let Lease { holder, renewed, .. } = self.cluster.lease;
        if holder != Some(replica) && self.scalers[&replica].engine.is_interim_leader() {
            self.deliver(replica, Input::Observation(Observation::Leading(None)));
        }
        if holder.is_some_and(|holder| holder != replica) && self.now < renewed + LEASE_DURATION {
            return;
        }
        let watched = &self.scalers[&replica].cache.members;
        if holder != Some(replica) && !self.cluster.members.keys().all(|member| watched.contains_key(member))
        {
            return;
        }
        if let Some(change) = self.scalers[&replica].engine.quorum_change()
            && change.from == self.cluster.lease.quorum
        {
            trace!(self, "api: the quorum is {:?}", change.to);
            self.cluster.lease.quorum.clone_from(&change.to);
        }
        self.hand_lease_to(Some(replica));
        let quorum = Observation::Quorum(self.cluster.lease.quorum.clone());
        let leading = Observation::Leading(Some(timestamp(started + RENEW_DEADLINE)));
        let answered = self.now + self.rng.duration(&self.timing.api);
        // The answer also tells the scaler who leads, however far its watch of the Lease lags.
        for input in [
            Input::Change(Change::Leader(Some(replica))),
            Input::Observation(quorum),
            Input::Observation(leading),
        ] {
            self.deliver_at(replica, answered, input);
        }
    }

    fn hand_lease_to(&mut self, holder: Option<Replica>) {
        self.cluster.lease.renewed = self.now;
        if std::mem::replace(&mut self.cluster.lease.holder, holder) != holder {
            trace!(self, "api: the Lease goes to {holder:?}");
            self.publish(Change::Leader(holder));
        }
    }
}
