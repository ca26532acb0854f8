//! Leader election.

use std::time::Duration;

use tidegate_core::Observation;

use super::Change;
use crate::tidegate::Input;
use crate::world::{timestamp, trace};
use crate::{Replica, World, secs};

const LASTS: Duration = secs(12);
/// Counted from the start of a renewal, so that no delay can lengthen it.
const LEADS_FOR: Duration = secs(8);
const RENEW_EVERY: Duration = secs(2);

#[derive(Default)]
pub(crate) struct Lease {
    pub holder: Option<Replica>,
    renewed: Duration,
}

impl World {
    /// Tries for the Lease now, and again for as long as the scaler lives.
    pub(crate) fn campaign(&mut self, replica: Replica) {
        let started = self.now;
        self.at_scaler(replica, started + RENEW_EVERY, move |world| world.campaign(replica));
        if self.scalers[&replica].paused_until > started {
            return;
        }
        let arrives = started + self.dice.time(&self.timing.api);
        self.at_scaler(replica, arrives, move |world| {
            let Lease { holder, renewed } = world.cluster.lease;
            let free = holder.is_none_or(|holder| holder == replica) || world.now >= renewed + LASTS;
            if free && world.network.api_returns(replica) <= world.now {
                world.hand_lease_to(Some(replica));
                let leading = Observation::Leading(Some(timestamp(started + LEADS_FOR)));
                let answered = world.now + world.dice.time(&world.timing.api);
                world.tell_scaler(replica, answered, Input::Observation(leading));
            }
        });
    }

    pub(crate) fn hand_lease_to(&mut self, holder: Option<Replica>) {
        let before = std::mem::replace(&mut self.cluster.lease, Lease { holder, renewed: self.now });
        if before.holder != holder {
            trace!(self, "api: the Lease goes to {holder:?}");
            self.publish(Change::Leader(holder));
        }
    }
}
