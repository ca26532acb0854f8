//! The connection between a gateway and its scaler, and when the gateway reports on it.

use std::time::Duration;

use tidegate_core::Message;
use tidegate_proto::{Report, Update};

use super::{Input, SOCKET_DELAY};
use crate::{Replica, World, millis, secs};

const REPORT_GAP: Duration = millis(2);

#[derive(Default)]
pub(super) struct Connection {
    /// Distinguishes it from earlier connections.
    number: u64,
    /// `None` until its first update.
    applied: Option<u64>,
    /// When the load for the next report began to be counted, on the gateway's clock.
    load_since: Duration,
    reported: Duration,
    report_is_due: bool,
}

impl World {
    pub(crate) fn connect(&mut self, replica: Replica) {
        let number = self.serial();
        if let Some(gateway) = self.gateways.get_mut(&replica) {
            gateway.connection = Connection { number, ..Connection::default() };
            self.deliver(replica, Input::Message(Message::GatewayConnected));
        }
    }

    pub(super) fn send_update(&mut self, replica: Replica, mut update: Update) {
        self.saboteur.update(&mut update);
        self.on_connection(replica, self.now + SOCKET_DELAY, move |world| {
            world.apply_update(replica, update)
        });
    }

    pub(super) fn acknowledge(&mut self, replica: Replica, version: u64) {
        let Some(gateway) = self.gateways.get_mut(&replica) else { return };
        if gateway.connection.applied.replace(version).is_none() {
            // Discard the load from before this connection, because it belongs to no second that will be reported.
            let now = gateway.moment(self.now);
            gateway.connection.load_since = now.clock;
            for pool_queue in gateway.queues.values_mut() {
                pool_queue.queue.report(now, Some(Duration::ZERO));
            }
            self.report_each_second(replica);
        }
        self.report_early(replica);
    }

    pub(super) fn report_early(&mut self, replica: Replica) {
        let Some(connection) = self.gateways.get_mut(&replica).map(|gateway| &mut gateway.connection) else {
            return;
        };
        if connection.applied.is_some() && !std::mem::replace(&mut connection.report_is_due, true) {
            let due = connection.reported + REPORT_GAP;
            self.on_connection(replica, due, move |world| world.report(replica));
        }
    }

    fn report_each_second(&mut self, replica: Replica) {
        let started = self.gateways[&replica].started;
        self.on_connection(replica, started + secs((self.now - started).as_secs() + 1), move |world| {
            world.report(replica);
            world.report_each_second(replica);
        });
    }

    fn report(&mut self, replica: Replica) {
        let Some(gateway) = self.gateways.get_mut(&replica) else { return };
        let now = gateway.moment(self.now);
        let connection = &mut gateway.connection;
        connection.reported = self.now;
        connection.report_is_due = false;
        let regular = now.clock.as_secs() > connection.load_since.as_secs();
        let since = regular.then_some(connection.load_since);
        if regular {
            connection.load_since = now.clock;
        }
        let pools = gateway
            .queues
            .iter_mut()
            .filter_map(|(id, pool_queue)| Some((id.clone(), pool_queue.queue.report(now, since)?)));
        let mut report = Report {
            applied: connection.applied.unwrap_or_default(),
            clock: now.clock,
            second: regular.then(|| now.clock.as_secs() - 1),
            pools: pools.collect(),
            ..Report::default()
        };
        self.saboteur.report(&mut report);
        self.on_connection(replica, self.now + SOCKET_DELAY, move |world| {
            world.deliver(replica, Input::Message(Message::Report(report)));
        });
    }

    /// Schedules an event, which is dropped if the current connection has ended by then.
    fn on_connection(&mut self, replica: Replica, time: Duration, event: impl FnOnce(&mut Self) + 'static) {
        let number =
            move |world: &Self| world.gateways.get(&replica).map(|gateway| gateway.connection.number);
        let Some(present) = number(self) else { return };
        self.at(time, move |world| {
            if number(world) == Some(present) {
                event(world);
            }
        });
    }
}
