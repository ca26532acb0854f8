//! A gateway: its table, and a real queue for each pool.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate_activator::{Moment, Queue, Ticket};
use tidegate_proto::{Listener, Pool, PoolId, Route, RouteId, Rule, TextMatch, Update};

use super::reports::Connection;
use crate::world::trace;
use crate::{Call, Outcome, Replica, RequestId, World};

#[derive(Default)]
pub(crate) struct Gateway {
    pub started: Duration,
    pub has_table: bool,
    pub queues: BTreeMap<PoolId, PoolQueue>,
    pub(super) connection: Connection,
    routes: BTreeMap<RouteId, Route>,
    slots_until: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct PoolQueue {
    pub queue: Queue,
    pub pool: Option<Pool>,
    pub waiters: BTreeMap<Ticket, RequestId>,
    timer: Option<Duration>,
}

impl Gateway {
    pub fn moment(&self, now: Duration) -> Moment {
        Moment { clock: now - self.started, slots_until: self.slots_until }
    }

    pub fn rule(&self, call: &Call) -> Option<&Rule> {
        let listener = if call.internal { Listener::Internal } else { Listener::Public };
        let hosts = self.routes.values().flat_map(|route| &route.hosts);
        let rules = hosts
            .filter(|host| host.listener == listener && host.names.contains(&call.host))
            .flat_map(|host| &host.rules);
        let sent = |(name, value): &(String, TextMatch)| {
            call.headers
                .iter()
                .any(|header| header.0 == *name && TextMatch::Exact(header.1.clone()) == *value)
        };
        let matching = rules.filter(|rule| rule.when.headers.iter().all(sent));
        matching.rev().max_by_key(|rule| rule.when.headers.len())
    }
}

impl World {
    /// The rule that a gateway would apply to a call now.
    pub fn rule(&self, gateway: Replica, call: &Call) -> Option<&Rule> {
        self.gateways.get(&gateway)?.rule(call)
    }

    pub(crate) fn start_gateway(&mut self, replica: Replica) {
        trace!(self, "gateway {replica}: starts");
        self.gateways.insert(replica, Gateway { started: self.now, ..Gateway::default() });
        self.report_gateway(replica);
        self.connect(replica);
    }

    /// Its connections close, so its apps stop working on its requests.
    pub(crate) fn end_gateway(&mut self, replica: Replica) {
        trace!(self, "gateway {replica}: is gone");
        self.gateways.remove(&replica);
        self.report_gateway(replica);
        for id in 0..self.requests.len() {
            if self.requests[id].gateway == replica && self.requests[id].outcome.is_none() {
                self.end_request(id, Outcome::GatewayLost);
            }
        }
    }

    pub(super) fn apply_update(&mut self, replica: Replica, update: Update) {
        let Some(gateway) = self.gateways.get_mut(&replica) else { return };
        let Update { version, complete, slots_until, routes, mut pools, .. } = update;
        if complete {
            gateway.routes.clear();
            // A complete update removes every pool that it does not list.
            for id in gateway.queues.keys() {
                pools.entry(id.clone()).or_insert(None);
            }
        }
        gateway.slots_until = slots_until;
        for (id, route) in routes {
            match route {
                Some(route) => gateway.routes.insert(id, route),
                None => gateway.routes.remove(&id),
            };
        }
        for (id, pool) in pools {
            trace!(self, "gateway {replica}: {id} is {}", describe(pool.as_ref()));
            let pool_queue = gateway.queues.entry(id).or_default();
            pool_queue.queue.configure(pool.as_ref());
            pool_queue.pool = pool;
        }
        let rules = gateway.routes.values().flat_map(|route| &route.hosts).flat_map(|host| &host.rules);
        let targets = rules.flat_map(|rule| &rule.split).filter(|target| target.weight > 0);
        let (mut waiting, mut expired) = (Vec::new(), Vec::new());
        for (id, pool_queue) in &mut gateway.queues {
            pool_queue.queue.set_routed(targets.clone().any(|target| target.pool == *id));
            if !pool_queue.waiters.is_empty() {
                waiting.push(id.clone());
            }
            let endpoints =
                pool_queue.pool.iter().flat_map(|pool| &pool.endpoints).filter(|endpoint| endpoint.expired);
            let running = endpoints
                .filter_map(|endpoint| self.cluster.pods.get(&endpoint.id))
                .flat_map(|pod| &pod.running);
            expired.extend(running.filter(|id| self.requests[**id].gateway == replica).copied());
        }
        if !std::mem::replace(&mut gateway.has_table, true) {
            self.report_gateway(replica);
        }
        for pool in waiting {
            self.poll_queue(replica, &pool);
        }
        for request in expired {
            self.end_request(request, Outcome::Refused("DrainTimeout"));
        }
        self.acknowledge(replica, version);
    }

    /// A gateway's queue for a pool, and the time on the gateway's clock.
    pub(crate) fn pool_queue(&mut self, replica: Replica, pool: &PoolId) -> Option<(&mut PoolQueue, Moment)> {
        let gateway = self.gateways.get_mut(&replica)?;
        let moment = gateway.moment(self.now);
        Some((gateway.queues.entry(pool.clone()).or_default(), moment))
    }

    /// Admits or refuses the requests that the queue has decided on, sets its next timer, and sends a report if it
    /// asks for one.
    pub(crate) fn poll_queue(&mut self, replica: Replica, pool: &PoolId) {
        while let Some((pool_queue, now)) = self.pool_queue(replica, pool)
            && let Some((ticket, decision)) = pool_queue.queue.poll(now)
        {
            if let Some(request) = pool_queue.waiters.remove(&ticket) {
                self.admitted(request, decision);
            }
        }
        let Some((pool_queue, now)) = self.pool_queue(replica, pool) else { return };
        let has_report = pool_queue.queue.take_report_pending();
        if let Some(due) =
            pool_queue.queue.next_timer(now).filter(|due| pool_queue.timer.is_none_or(|timer| *due < timer))
        {
            pool_queue.timer = Some(due);
            let pool = pool.clone();
            self.after(due.saturating_sub(now.clock), move |world| {
                if let Some((pool_queue, _)) = world.pool_queue(replica, &pool)
                    && pool_queue.timer == Some(due)
                {
                    pool_queue.timer = None;
                    world.poll_queue(replica, &pool);
                }
            });
        }
        if has_report {
            self.report_early(replica);
        }
    }
}

fn describe(pool: Option<&Pool>) -> String {
    let Some(pool) = pool else { return "gone".into() };
    let endpoints = pool.endpoints.iter().map(|endpoint| {
        let slots = endpoint.slots.map(|slots| format!(" x{slots}")).unwrap_or_default();
        format!("{}{slots}{}", endpoint.id, if endpoint.draining { " draining" } else { "" })
    });
    format!("{:?} [{}]", pool.state, Vec::from_iter(endpoints).join(", "))
}
