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
    pub gates: BTreeMap<PoolId, Gate>,
    pub(super) connection: Connection,
    routes: BTreeMap<RouteId, Route>,
    slots_until: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Gate {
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
            .filter(|it| it.listener == listener && it.names.contains(&call.host))
            .flat_map(|it| &it.rules);
        let sent = |(name, value): &(String, TextMatch)| {
            call.headers.iter().any(|it| it.0 == *name && TextMatch::Exact(it.1.clone()) == *value)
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
            gateway.gates.keys().for_each(|id| _ = pools.entry(id.clone()).or_default());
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
            let gate = gateway.gates.entry(id).or_default();
            gate.queue.configure(pool.as_ref());
            gate.pool = pool;
        }
        let rules = gateway.routes.values().flat_map(|route| &route.hosts).flat_map(|host| &host.rules);
        let targets = rules.flat_map(|rule| &rule.split).filter(|target| target.weight > 0);
        let (mut waiting, mut expired) = (Vec::new(), Vec::new());
        for (id, gate) in &mut gateway.gates {
            gate.queue.set_routed(targets.clone().any(|target| target.pool == *id));
            waiting.extend((!gate.waiters.is_empty()).then(|| id.clone()));
            let endpoints = gate.pool.iter().flat_map(|pool| &pool.endpoints).filter(|it| it.expired);
            let running =
                endpoints.filter_map(|it| self.cluster.pods.get(&it.id)).flat_map(|pod| &pod.running);
            expired.extend(running.filter(|id| self.requests[**id].gateway == replica).copied());
        }
        if !std::mem::replace(&mut gateway.has_table, true) {
            self.report_gateway(replica);
        }
        for pool in waiting {
            self.settle(replica, &pool);
        }
        for request in expired {
            self.end_request(request, Outcome::Refused("DrainTimeout"));
        }
        self.acknowledge(replica, version);
    }

    /// A gateway's gate for a pool, and the time on its clock.
    pub(crate) fn gate(&mut self, replica: Replica, pool: &PoolId) -> Option<(&mut Gate, Moment)> {
        let gateway = self.gateways.get_mut(&replica)?;
        let moment = gateway.moment(self.now);
        Some((gateway.gates.entry(pool.clone()).or_default(), moment))
    }

    /// Carries out all that follows from an input to a queue.
    pub(crate) fn settle(&mut self, replica: Replica, pool: &PoolId) {
        while let Some((gate, now)) = self.gate(replica, pool)
            && let Some((ticket, verdict)) = gate.queue.poll(now)
        {
            if let Some(request) = gate.waiters.remove(&ticket) {
                self.admitted(request, verdict);
            }
        }
        let Some((gate, now)) = self.gate(replica, pool) else { return };
        let has_news = gate.queue.take_news();
        if let Some(due) =
            gate.queue.next_timer(now).filter(|due| gate.timer.is_none_or(|timer| *due < timer))
        {
            gate.timer = Some(due);
            let pool = pool.clone();
            self.after(due.saturating_sub(now.clock), move |world| {
                if world
                    .gate(replica, &pool)
                    .is_some_and(|(gate, _)| gate.timer.take_if(|it| *it == due).is_some())
                {
                    world.settle(replica, &pool);
                }
            });
        }
        if has_news {
            self.report_early(replica);
        }
    }
}

fn describe(pool: Option<&Pool>) -> String {
    let Some(pool) = pool else { return "gone".into() };
    let endpoints = pool.endpoints.iter().map(|it| {
        let slots = it.slots.map(|slots| format!(" x{slots}")).unwrap_or_default();
        format!("{}{slots}{}", it.id, if it.draining { " draining" } else { "" })
    });
    format!("{:?} [{}]", pool.state, Vec::from_iter(endpoints).join(", "))
}
