//! What a gate keeps under its lock: the queue, and the requests that it holds or has admitted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tidegate_plugin::Refusal;
use tidegate_proto::{Callers, EndpointId, PoolReport};
use tokio::sync::oneshot;

use super::Gate;
use super::shard::{Instance, Shard};
use crate::caller_sampler::CallerSampler;
use crate::denial::{Denial, Transfer};
use crate::drain_signal::DrainSignal;
use crate::queue::{Moment, Queue, Slot, Ticket};

/// A request that has run for this long is slow.
const SLOW_AFTER: Duration = Duration::from_millis(500);
/// A response that has been open for this long is a stream.
const STREAM_AFTER: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) queue: Queue,
    pub(super) waiters: BTreeMap<Ticket, oneshot::Sender<Wakeup>>,
    pub(super) running: BTreeMap<Ticket, (EndpointId, DrainSignal)>,
    /// When the response of each running passive request began.
    pub(super) passive_answers: BTreeMap<Ticket, Duration>,
    /// How many of this gate's held requests the activator's total includes.
    pub(super) counted: u32,
    /// Whether the activator has this gate among those that it asks for reports.
    pub(super) is_active: bool,
    pub(super) sampler: CallerSampler,
    /// When the timer task wakes, while there is one.
    pub(super) timer: Option<Duration>,
    open_shards: Vec<Arc<Shard>>,
    /// The counts by which the open shards choose an instance. They include the queue's own requests.
    running_by_instance: BTreeMap<EndpointId, Arc<AtomicU32>>,
}

#[derive(Debug)]
pub(super) enum Wakeup {
    Run(Slot, DrainSignal),
    /// If the request is to be routed again, the receiver closes once the request ahead of it has been.
    Denied(Denial, Option<oneshot::Receiver<()>>),
}

impl State {
    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_idle() && self.open_shards.is_empty()
    }

    /// `None` while requests need the queue. A wake needs it until its first answer has been timed.
    pub(super) fn open_shard(&mut self, gate: &Arc<Gate>) -> Option<Arc<Shard>> {
        let terms = self.queue.unlimited_terms().filter(|_| !self.sampler.awaits_first_answer())?;
        let needs_counts = self.queue.serving_instances().nth(1).is_some();
        let instances = self.queue.serving_instances().map(|(endpoint, running)| Instance {
            // A copy of the text, since threads would contend for a clone's count of references.
            endpoint: EndpointId::new(endpoint.id.as_str()),
            address: endpoint.address,
            running: needs_counts.then(|| {
                let count = self.running_by_instance.entry(endpoint.id.clone());
                count.or_insert_with(|| Arc::new(running.into())).clone()
            }),
        });
        let instances = instances.collect();
        let shard = Shard::new(gate, terms, instances, self.queue.start_ticket_series());
        self.open_shards.push(shard.clone());
        Some(shard)
    }

    /// Makes the queue's counts complete. It must precede whatever reads them or may bring a limit.
    pub(super) fn close_shards(&mut self, now: Moment) {
        self.running_by_instance.clear();
        for shard in std::mem::take(&mut self.open_shards) {
            let Some((meter, requests)) = shard.close() else { continue };
            self.queue.merge_load(now, meter);
            for (slot, drain_signal) in requests {
                self.queue.adopt(&slot);
                self.running.insert(slot.ticket, (slot.endpoint, drain_signal));
            }
        }
    }

    pub(super) fn wake_waiters(&mut self, now: Moment) {
        let mut last_turn = None;
        while let Some((ticket, outcome)) = self.queue.poll(now) {
            let wakeup = match outcome.map_err(|refusal| denial(refusal, ticket.arrived)) {
                Ok(slot) => {
                    let drain_signal = self.start(&slot);
                    Wakeup::Run(slot, drain_signal)
                }
                Err(Denial::Moved(transfer)) => {
                    let (turn, turn_ended) = oneshot::channel();
                    let transfer = Transfer { _turn: Some(turn), ..transfer };
                    Wakeup::Denied(Denial::Moved(transfer), last_turn.replace(turn_ended))
                }
                Err(refused) => Wakeup::Denied(refused, None),
            };
            // A waiter removes its sender under the gate's lock before it drops the receiver. So the send cannot
            // fail, and no slot is lost with it.
            if let Some(waiter) = self.waiters.remove(&ticket) {
                waiter.send(wakeup).ok();
            }
        }
    }

    pub(super) fn start(&mut self, slot: &Slot) -> DrainSignal {
        let drain_signal = DrainSignal::default();
        self.running.insert(slot.ticket, (slot.endpoint.clone(), drain_signal.clone()));
        if let Some(running) = self.running_by_instance.get(&slot.endpoint) {
            running.fetch_add(1, Relaxed);
        }
        drain_signal
    }

    pub(super) fn finish(&mut self, now: Moment, slot: Slot) {
        self.running.remove(&slot.ticket);
        self.passive_answers.remove(&slot.ticket);
        if let Some(running) = self.running_by_instance.get(&slot.endpoint) {
            running.fetch_sub(1, Relaxed);
        }
        self.queue.finish(now, slot);
    }

    /// A request that turns passive counts as a stream that has just begun.
    pub(super) fn set_passive(&mut self, now: Moment, slot: &mut Slot, passive: bool) {
        let running = self.running.remove(&slot.ticket);
        self.passive_answers.remove(&slot.ticket);
        self.queue.set_passive(now, slot, passive);
        self.running.extend(running.map(|running| (slot.ticket, running)));
        if passive {
            self.passive_answers.insert(slot.ticket, now.clock);
        }
    }

    /// Ends the passive streams on draining instances. Such a stream may never end by itself, and is no reason to
    /// keep an instance.
    pub(super) fn end_streams_on_draining_instances(&self, now: Moment) {
        for ticket in self.passive_answers.keys().filter(|ticket| self.is_passive_stream(ticket, now)) {
            if let Some((endpoint, drain_signal)) = self.running.get(ticket)
                && self.queue.is_draining(endpoint)
            {
                drain_signal.signal();
            }
        }
    }

    /// As [`Queue::report`], with what only the gate knows about the requests.
    pub(super) fn report(&mut self, now: Moment, load_since: Option<Duration>) -> Option<PoolReport> {
        let mut report = self.queue.report(now, load_since)?;
        let has_requests = !self.running.is_empty() || !self.waiters.is_empty();
        let mut callers = self.sampler.report(load_since.is_some(), has_requests);
        let is_slow = |ticket: &Ticket| now.clock >= ticket.arrived + SLOW_AFTER;
        let mut slow = self.running.iter().take_while(|(ticket, _)| is_slow(ticket));
        let slow_passive = (report.passive_running > 0)
            .then(|| slow.find(|(ticket, _)| ticket.options.passive && !self.is_passive_stream(ticket, now)))
            .flatten();
        if let Some((ticket, _)) = slow_passive {
            report.oldest_passive = now.clock - ticket.arrived;
        }
        if load_since.is_some() {
            self.end_streams_on_draining_instances(now);
            let oldest = self.running.iter().find(|(ticket, _)| !ticket.options.passive);
            if let Some((ticket, (_, drain_signal))) = oldest.or(slow_passive) {
                callers.oldest_since = Some(ticket.arrived);
                callers.oldest = is_slow(ticket).then(|| drain_signal.caller().cloned()).flatten();
            }
        }
        report.callers = (callers != Callers::default()).then(|| Box::new(callers));
        Some(report)
    }

    fn is_passive_stream(&self, ticket: &Ticket, now: Moment) -> bool {
        self.passive_answers.get(ticket).is_some_and(|began| now.clock >= *began + STREAM_AFTER)
    }
}

pub(super) fn denial(refusal: Refusal, arrived: Duration) -> Denial {
    if refusal == Refusal::NO_BACKEND {
        Denial::Moved(Transfer { arrived, _turn: None })
    } else {
        Denial::Refused(refusal)
    }
}
