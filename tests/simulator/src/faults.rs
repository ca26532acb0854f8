//! Faults of Tidegate's own pods and of the network. Each heals by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::timing::InOrder;
use crate::world::trace;
use crate::{Replica, World};

#[derive(Default)]
pub(crate) struct Network {
    pub outage_ends: Duration,
    pub webhook_is_down: bool,
    pub retired: BTreeSet<Replica>,
    pub dead_nodes: BTreeSet<Replica>,
    pub replica_sets: InOrder,
    api_cuts: BTreeMap<Replica, Duration>,
    peer_cuts: BTreeMap<Replica, Duration>,
}

impl Network {
    /// When a replica can next reach the API server. It is in the past if it can now.
    pub fn api_returns(&self, replica: Replica) -> Duration {
        self.outage_ends.max(self.api_cuts.get(&replica).copied().unwrap_or_default())
    }

    /// When two scalers can next reach each other.
    pub fn link_returns(&self, a: Replica, b: Replica) -> Duration {
        self.peer_cuts.get(&a).max(self.peer_cuts.get(&b)).copied().unwrap_or_default()
    }
}

impl World {
    /// The API server answers nobody.
    pub fn api_outage(&mut self, lasts: Duration) {
        trace!(self, "fault: the API is out for {lasts:?}");
        self.network.outage_ends = self.network.outage_ends.max(self.now + lasts);
    }

    /// While the webhook is down, objects are stored with neither defaults nor validation.
    pub fn set_webhook_down(&mut self, down: bool) {
        self.network.webhook_is_down = down;
    }

    /// One replica's node cannot reach the API server.
    pub fn cut_from_api(&mut self, replica: Replica, lasts: Duration) {
        trace!(self, "fault: replica {replica} is cut from the API for {lasts:?}");
        extend(self.network.api_cuts.entry(replica).or_default(), self.now + lasts);
    }

    /// One scaler cannot reach the others.
    pub fn partition(&mut self, replica: Replica, lasts: Duration) {
        trace!(self, "fault: replica {replica} is cut from its peers for {lasts:?}");
        extend(self.network.peer_cuts.entry(replica).or_default(), self.now + lasts);
    }

    /// A replica reaches nothing but app pods. Kubernetes calls it unready after `noticed`.
    pub fn isolate(&mut self, replica: Replica, noticed: Duration, lasts: Duration) {
        self.cut_node_from_api(replica, noticed, lasts);
        self.partition(replica, lasts);
    }

    /// Like [`Self::cut_from_api`], but Kubernetes calls the replica unready after `noticed`.
    pub fn cut_node_from_api(&mut self, replica: Replica, noticed: Duration, lasts: Duration) {
        self.cut_from_api(replica, lasts);
        self.through_api(noticed, move |world| {
            if world.network.api_returns(replica) > world.now && world.cluster.members.contains_key(&replica)
            {
                world.set_member(replica, Some(false));
                world.report_gateway(replica);
            }
        });
    }

    /// A replica's node dies without notice. Its pod turns unready after `noticed`, and is deleted after `lasts`.
    pub fn kill_node(&mut self, replica: Replica, noticed: Duration, lasts: Duration) {
        trace!(self, "fault: the node of replica {replica} dies");
        self.network.dead_nodes.insert(replica);
        self.end_gateway(replica);
        self.scalers.remove(&replica);
        self.through_api(noticed, move |world| {
            if world.cluster.members.contains_key(&replica) {
                world.set_member(replica, Some(false));
            }
        });
        self.through_api(lasts, move |world| world.set_member(replica, None));
    }

    /// A scaler's process is frozen, while its gateway keeps running.
    pub fn pause_scaler(&mut self, replica: Replica, lasts: Duration) {
        trace!(self, "fault: scaler {replica} is paused for {lasts:?}");
        if let Some(scaler) = self.scalers.get_mut(&replica) {
            extend(&mut scaler.paused_until, self.now + lasts);
            self.at_scaler(replica, self.now + lasts, move |world| world.step(replica));
        }
    }

    /// A scaler is killed, and starts again with no memory.
    pub fn restart_scaler(&mut self, replica: Replica, down_for: Duration) {
        trace!(self, "fault: scaler {replica} is killed");
        if self.scalers.remove(&replica).is_some() {
            self.after(down_for, move |world| {
                if !world.is_gone(replica) {
                    world.start_scaler(replica);
                }
            });
        }
    }

    /// A gateway is killed, and starts again with a new clock.
    pub fn restart_gateway(&mut self, replica: Replica, down_for: Duration) {
        if self.gateways.contains_key(&replica) {
            self.end_gateway(replica);
            self.after(down_for, move |world| {
                if !world.is_gone(replica) {
                    world.start_gateway(replica);
                }
            });
        }
    }

    pub(crate) fn is_gone(&self, replica: Replica) -> bool {
        let exited = self.network.retired.contains(&replica) && !self.gateways.contains_key(&replica);
        exited || self.network.dead_nodes.contains(&replica)
    }
}

fn extend(end: &mut Duration, to: Duration) {
    *end = to.max(*end);
}
