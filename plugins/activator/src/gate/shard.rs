//! One thread's share of a gate, which admits requests without the gate's lock.
//!
//! A pool that has no concurrency limit, no held request and no ejected instance has nothing to decide but the
//! instance. Each thread then counts its requests in a shard of its own. Before the gate reports or changes, it closes
//! the shards and moves their requests into its queue, so the queue never decides on a partial count.

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use slab::Slab;
use tidegate_plugin::{AdmissionPermit, Held, Refusal, Rejection};
use tidegate_proto::{Caller, EndpointId, Protocol, Timeouts};

use super::{Gate, Permit};
use crate::activator::Activator;
use crate::drain_signal::DrainSignal;
use crate::queue::{Meter, Slot, Ticket};

/// The alignment keeps two threads' shards out of one cache line.
#[derive(Debug)]
#[repr(align(128))]
pub(super) struct Shard {
    gate: Weak<Gate>,
    activator: Arc<Activator>,
    protocol: Protocol,
    timeouts: Timeouts,
    /// There is at least one.
    instances: Vec<Instance>,
    /// `None` once the shard is closed. Another thread takes this lock only to close it.
    counts: Mutex<Option<Counts>>,
}

#[derive(Debug)]
pub(super) struct Instance {
    pub(super) endpoint: EndpointId,
    pub(super) address: SocketAddr,
    /// The requests of all threads on it. A pool's only instance needs no count.
    pub(super) running: Option<Arc<AtomicU32>>,
}

#[derive(Debug)]
struct Counts {
    meter: Meter,
    running: Slab<Request>,
    last_ticket: Ticket,
    turn: usize,
}

#[derive(Clone, Debug)]
struct Request {
    ticket: Ticket,
    instance: usize,
    drain_signal: DrainSignal,
}

/// A request's slot, from a shard. Dropping it ends the request.
pub(crate) struct ShardPermit {
    shard: Arc<Shard>,
    request: Request,
    /// Its key in the shard's running requests. `None` once another permit has taken over.
    key: Option<usize>,
}

impl Shard {
    /// Its tickets follow `ticket`, which the queue must have issued for this alone.
    pub(super) fn new(
        gate: &Arc<Gate>,
        (protocol, timeouts): (Protocol, Timeouts),
        instances: Vec<Instance>,
        ticket: Ticket,
    ) -> Arc<Self> {
        // A shard may admit only one request, so they must not all begin with the same instance.
        let turn = rand::random_range(0..instances.len());
        let counts = Counts { meter: Meter::default(), running: Slab::new(), last_ticket: ticket, turn };
        let (activator, gate) = (gate.activator.clone(), Arc::downgrade(gate));
        Arc::new(Self { gate, activator, protocol, timeouts, instances, counts: Mutex::new(Some(counts)) })
    }

    /// `None` if the shard is closed.
    pub(super) fn admit(self: &Arc<Self>) -> Option<ShardPermit> {
        let mut counts = self.counts.lock();
        let (counts, now) = (counts.as_mut()?, self.activator.now().clock);
        counts.last_ticket = counts.last_ticket.next_in_series(now);
        counts.turn = (counts.turn + 1) % self.instances.len();
        let instance = self.choose_instance(counts.turn);
        if let Some(running) = &self.instances[instance].running {
            running.fetch_add(1, Relaxed);
        }
        counts.meter.count_arrival();
        counts.meter.enter(now);
        let request = Request { ticket: counts.last_ticket, instance, drain_signal: DrainSignal::default() };
        let key = counts.running.insert(request.clone());
        Some(ShardPermit { shard: self.clone(), request, key: Some(key) })
    }

    /// Returns the load that it has counted, and its running requests. Their permits go to the gate from now on.
    pub(super) fn close(&self) -> Option<(Meter, impl Iterator<Item = (Slot, DrainSignal)>)> {
        let Counts { meter, running, .. } = self.counts.lock().take()?;
        Some((meter, running.into_iter().map(|(_, request)| (self.slot(&request), request.drain_signal))))
    }

    /// The instance whose turn it is, unless another one, drawn at random, has fewer requests.
    fn choose_instance(&self, turn: usize) -> usize {
        let count = self.instances.len();
        if count == 1 {
            return turn;
        }
        let other = (turn + rand::random_range(1..count)) % count;
        let running = |index: usize| self.instances[index].running.as_ref().map(|count| count.load(Relaxed));
        if running(other) < running(turn) { other } else { turn }
    }

    fn slot(&self, request: &Request) -> Slot {
        let Instance { endpoint, address, .. } = &self.instances[request.instance];
        Slot::new(endpoint.clone(), *address, self.protocol, self.timeouts, request.ticket)
    }
}

impl ShardPermit {
    fn instance(&self) -> &Instance {
        &self.shard.instances[self.request.instance]
    }

    /// Returns false if the shard is closed, so that the request is the queue's to end.
    fn finish_in_shard(&self, key: usize, now: Duration) -> bool {
        let Some(counts) = &mut *self.shard.counts.lock() else { return false };
        counts.running.remove(key);
        counts.meter.exit(now);
        if let Some(running) = &self.instance().running {
            running.fetch_sub(1, Relaxed);
        }
        true
    }
}

impl AdmissionPermit for ShardPermit {
    fn endpoint(&self) -> &EndpointId {
        &self.instance().endpoint
    }

    fn address(&self) -> SocketAddr {
        self.instance().address
    }

    fn protocol(&self) -> Protocol {
        self.shard.protocol
    }

    fn timeouts(&self) -> Timeouts {
        self.shard.timeouts
    }

    /// A shard has no ejected instance to restore.
    fn on_connect(&mut self) {}

    fn on_status(&self, status: StatusCode) {
        if let Some(counts) = &mut *self.shard.counts.lock() {
            return counts.meter.count_response(status.is_server_error());
        }
        if let Some(gate) = self.shard.gate.upgrade() {
            gate.answered(status.is_server_error());
        }
    }

    fn on_late_error(&self) {
        if let Some(counts) = &mut *self.shard.counts.lock() {
            return counts.meter.count_late_error();
        }
        if let Some(gate) = self.shard.gate.upgrade() {
            gate.failed_late();
        }
    }

    fn on_connect_failure(mut self: Box<Self>) -> Held {
        let Some(gate) = self.shard.gate.upgrade() else {
            return Box::pin(std::future::ready(Err(Rejection::refused(Refusal::NO_BACKEND))));
        };
        gate.change(|state, now| state.close_shards(now));
        self.key = None;
        let permit = Permit::new(gate, self.shard.slot(&self.request), self.request.drain_signal.clone());
        Box::new(permit).on_connect_failure()
    }

    fn poll_drain_timeout(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.request.drain_signal.poll(cx)
    }

    fn describe_if_asked(&self, describe: &dyn Fn() -> Caller) {
        self.request.drain_signal.describe_if_asked(describe);
    }
}

impl Drop for ShardPermit {
    fn drop(&mut self) {
        if let Some(key) = self.key
            && !self.finish_in_shard(key, self.shard.activator.now().clock)
            && let Some(gate) = self.shard.gate.upgrade()
        {
            gate.finish(self.shard.slot(&self.request));
        }
    }
}
