//! Tidegate's own pods: thin drivers around the real engine and the real queue.

mod gateway;
mod reports;
mod scaler;
mod watch;

use std::time::Duration;

use tidegate_api::Key;
use tidegate_core::GatewayId;
use tidegate_proto::PoolId;

pub(crate) use self::gateway::Gateway;
pub(crate) use self::scaler::{Input, Scaler};
use crate::cluster::revision_of;
use crate::world::trace;
use crate::{Replica, World, millis};

/// The one-way delay between a gateway and its scaler.
const SOCKET_DELAY: Duration = Duration::from_micros(100);

impl World {
    /// Starts another of Tidegate's pods.
    pub fn add_replica(&mut self) -> Replica {
        let replica = self.cluster.replicas_created;
        self.cluster.replicas_created += 1;
        self.start_scaler(replica);
        self.start_gateway(replica);
        replica
    }

    /// Deletes one of Tidegate's pods. Its gateway finishes its requests, and its scaler outlives it.
    pub fn retire(&mut self, replica: Replica) {
        trace!(self, "fault: replica {replica} is retired");
        self.network.retired.insert(replica);
        self.report_gateway(replica);
        self.exit_when_idle(replica);
    }

    /// The gateways that the load balancer sends requests to.
    pub fn ready_gateways(&self) -> Vec<Replica> {
        let ready = |replica: &Replica| self.cluster.members.get(replica) == Some(&true);
        self.gateways
            .iter()
            .filter(|(replica, gateway)| gateway.has_table && ready(replica))
            .map(|(replica, _)| *replica)
            .collect()
    }

    /// The scaler that acts as the leader.
    pub fn leader(&self) -> Option<Replica> {
        self.cluster
            .lease
            .holder
            .filter(|holder| self.scalers.get(holder).is_some_and(|scaler| scaler.engine.is_leading()))
    }

    /// The kubelet passes on the present state of a gateway's container.
    pub(crate) fn report_gateway(&mut self, replica: Replica) {
        let delay = self.network.api_returns(replica).saturating_sub(self.now) + millis(20);
        self.through_api(delay, move |world| {
            if !world.network.dead_nodes.contains(&replica) {
                let retired = world.network.retired.contains(&replica);
                world.set_member(
                    replica,
                    world.gateways.get(&replica).map(|gateway| gateway.has_table && !retired),
                );
            }
        });
    }

    fn exit_when_idle(&mut self, replica: Replica) {
        self.after(millis(500), move |world| {
            if world.requests.iter().any(|request| request.gateway == replica && request.outcome.is_none()) {
                return world.exit_when_idle(replica);
            }
            world.end_gateway(replica);
            let gives_up_lease =
                world.leader() == Some(replica) && world.network.api_returns(replica) <= world.now;
            world.scalers.remove(&replica);
            if gives_up_lease {
                world.resign(replica);
            }
        });
    }
}

pub(crate) fn gateway_id(replica: Replica) -> GatewayId {
    GatewayId(replica.to_string())
}

pub(crate) fn pool_of(deployment: &Key) -> PoolId {
    PoolId::new(format!("revision/{}", revision_of(deployment)))
}
