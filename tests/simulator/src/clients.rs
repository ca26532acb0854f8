//! Requests, from the client through a gateway's queue to an app.

use std::time::Duration;

use tidegate_activator::{Arrival, Slot, Ticket};
use tidegate_plugin::Refusal;
use tidegate_proto::{EndpointId, PoolId};

use crate::cluster::Job;
use crate::world::trace;
use crate::{Replica, World, millis};

const REFUSED_CONNECTION_DELAY: Duration = millis(1);

/// A request's index in [`World::requests`].
pub type RequestId = usize;

/// What a client sends. It is a POST, so it must never reach an app twice.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// The host.
    pub host: String,
    /// It goes to the listener for the inside of the cluster.
    pub internal: bool,
    /// Other headers.
    pub headers: Vec<(String, String)>,
    /// How long an app works on it.
    pub takes: Duration,
    /// How long the client waits before it leaves.
    pub patience: Option<Duration>,
    /// For how long it leaves the app busy in the background, from when it reaches it.
    pub job: Option<Duration>,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// An app answered.
    Served,
    /// The gateway answered, with this reason.
    Refused(&'static str),
    /// The client left.
    Left,
    /// The gateway died.
    GatewayLost,
}

/// The history of one call.
#[derive(Debug)]
pub struct Request {
    /// Where it arrived.
    pub gateway: Replica,
    /// When it arrived.
    pub arrived: Duration,
    /// The pool that it was routed to.
    pub pool: Option<PoolId>,
    /// When it reached an app, and which.
    pub forwarded: Option<(Duration, EndpointId)>,
    /// How it ended.
    pub outcome: Option<Outcome>,
    /// When it ended.
    pub ended: Duration,
    call: Call,
    ticket: Option<Ticket>,
    slot: Option<Slot>,
}

impl Call {
    /// A short request to a public host.
    pub fn to(host: impl Into<String>) -> Self {
        Self { host: host.into(), takes: millis(50), ..Self::default() }
    }

    /// The same, with this much work in it.
    pub fn taking(self, takes: Duration) -> Self {
        Self { takes, ..self }
    }

    /// The same, starting a background job of this length.
    pub fn with_job(self, job: Duration) -> Self {
        Self { job: Some(job), ..self }
    }
}

impl World {
    /// Every request so far.
    pub fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// Sends a request to a gateway.
    pub fn send(&mut self, gateway: Replica, call: Call) -> RequestId {
        let id = self.requests.len();
        trace!(
            self,
            "request {id}: reaches gateway {gateway} for {}, with {:?} of work", call.host, call.takes
        );
        if let Some(patience) = call.patience {
            self.after(patience, move |world| world.leave(id));
        }
        self.requests.push(Request {
            gateway,
            arrived: self.now,
            pool: None,
            forwarded: None,
            outcome: None,
            ended: Duration::MAX,
            call,
            ticket: None,
            slot: None,
        });
        self.route(id);
        id
    }

    fn route(&mut self, id: RequestId) {
        let Request { gateway: replica, call, .. } = &self.requests[id];
        let replica = *replica;
        let Some(gateway) = self.gateways.get(&replica) else {
            return self.end_request(id, Outcome::GatewayLost);
        };
        let Some(rule) = gateway.rule(call) else { return self.refuse(id, &Refusal::NO_ROUTE) };
        if let Some(stop) = &rule.stop {
            return self.refuse(id, &Refusal::stopped(stop));
        }
        let mut draw = self.rng.range(1..=rule.split.iter().map(|target| target.weight).sum::<u32>().max(1));
        let mut target = None;
        for candidate in &rule.split {
            draw = draw.saturating_sub(candidate.weight);
            if draw == 0 {
                target = Some(candidate);
                break;
            }
        }
        let Some(pool) = target.map(|target| target.pool.clone()) else {
            return self.refuse(id, &Refusal::NO_BACKEND);
        };
        self.requests[id].pool = Some(pool.clone());
        let waited = self.now - self.requests[id].arrived;
        let Some((pool_queue, now)) = self.pool_queue(replica, &pool) else { return };
        match pool_queue.queue.arrive_since(now, now.clock - waited, Default::default(), |_| true) {
            Arrival::Run(slot) => self.forward(id, slot),
            Arrival::Refused(refusal) => self.refuse(id, &refusal),
            Arrival::Held(ticket) => {
                pool_queue.waiters.insert(ticket, id);
                self.requests[id].ticket = Some(ticket);
            }
        }
        self.poll_queue(replica, &pool);
    }

    /// Acts on the queue's decision about a held request.
    pub(crate) fn admitted(&mut self, id: RequestId, decision: Result<Slot, Refusal>) {
        self.requests[id].ticket = None;
        match decision {
            Ok(slot) => self.forward(id, slot),
            Err(refusal) if refusal == Refusal::NO_BACKEND => self.route(id),
            Err(refusal) => self.refuse(id, &refusal),
        }
    }

    fn forward(&mut self, id: RequestId, mut slot: Slot) {
        let endpoint = slot.endpoint.clone();
        if self.cluster.pods.get(&endpoint).is_none_or(|pod| pod.listening.is_none()) {
            self.requests[id].slot = Some(slot);
            return self.after(REFUSED_CONNECTION_DELAY, move |world| world.hold_again(id));
        }
        trace!(self, "request {id}: runs on {endpoint}");
        self.check_forwarding(id, &endpoint);
        if let Some((replica, pool)) = self.gateway_and_pool(id)
            && let Some((pool_queue, _)) = self.pool_queue(replica, &pool)
        {
            pool_queue.queue.connected(&mut slot);
        }
        if let Some(pod) = self.cluster.pods.get_mut(&endpoint) {
            pod.running.push(id);
            if let Some(takes) = self.requests[id].call.job {
                pod.jobs.push(Job { request: id, began: self.now, ends: self.now + takes });
            }
        }
        self.check_waking(&endpoint);
        let request = &mut self.requests[id];
        let (takes, outcome) = match request.call.takes {
            takes if takes <= slot.timeouts.total => (takes, Outcome::Served),
            _ => (slot.timeouts.total, Outcome::Refused(Refusal::REQUEST_TIMEOUT.reason)),
        };
        request.forwarded = Some((self.now, endpoint));
        request.slot = Some(slot);
        self.after(takes, move |world| {
            if world.requests[id].outcome.is_none() {
                world.end_request(id, outcome);
            }
        });
    }

    fn hold_again(&mut self, id: RequestId) {
        let (Some(slot), Some((replica, pool))) = (self.requests[id].slot.take(), self.gateway_and_pool(id))
        else {
            return;
        };
        let Some((pool_queue, now)) = self.pool_queue(replica, &pool) else { return };
        let ticket = pool_queue.queue.unreachable(now, slot);
        pool_queue.waiters.insert(ticket, id);
        self.requests[id].ticket = Some(ticket);
        self.poll_queue(replica, &pool);
    }

    pub(crate) fn dropped_by_app(&mut self, id: RequestId) {
        match self.saboteur.resends() {
            true => self.hold_again(id),
            false => self.refuse(id, &Refusal::UPSTREAM_ERROR),
        }
    }

    fn leave(&mut self, id: RequestId) {
        if self.saboteur.hides_departures() {
            self.requests[id].ticket = None;
        }
        if self.requests[id].outcome.is_none() {
            self.end_request(id, Outcome::Left);
        }
    }

    fn refuse(&mut self, id: RequestId, refusal: &Refusal) {
        self.end_request(id, Outcome::Refused(refusal.reason));
    }

    pub(crate) fn end_request(&mut self, id: RequestId, outcome: Outcome) {
        trace!(self, "request {id}: ends as {outcome:?}");
        self.check_ending(id, outcome);
        let request = &mut self.requests[id];
        request.outcome = Some(outcome);
        request.ended = self.now;
        let mut is_error = outcome != Outcome::Served;
        if let Some(pod) = request.forwarded.as_ref().and_then(|(_, pod)| self.cluster.pods.get_mut(pod)) {
            pod.running.retain(|running| *running != id);
            is_error |= pod.returns_errors;
        }
        let (slot, ticket) = (request.slot.take(), request.ticket.take());
        let Some((replica, pool)) = self.gateway_and_pool(id) else { return };
        let Some((pool_queue, now)) = self.pool_queue(replica, &pool) else { return };
        match (slot, ticket) {
            (Some(slot), _) => {
                if outcome != Outcome::Left {
                    pool_queue.queue.answered(is_error);
                }
                pool_queue.queue.finish(now, slot);
            }
            (_, Some(ticket)) => {
                pool_queue.waiters.remove(&ticket);
                pool_queue.queue.leave(now, ticket);
            }
            (None, None) => return,
        }
        self.poll_queue(replica, &pool);
    }

    fn gateway_and_pool(&self, id: RequestId) -> Option<(Replica, PoolId)> {
        Some((self.requests[id].gateway, self.requests[id].pool.clone()?))
    }
}
