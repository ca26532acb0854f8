//! Lets requests that need no decision be admitted outside the queue, and be counted in it later.

use std::time::Duration;

use tidegate_proto::{Endpoint, Protocol, Timeouts};

use super::{AdmitOptions, Meter, Moment, Queue, Slot, Ticket};

impl Queue {
    /// The pool's protocol and timeouts, if any serving instance would take any number of requests at once.
    pub(crate) fn unlimited_terms(&self) -> Option<(Protocol, Timeouts)> {
        let config = self.serving(false).ok()?;
        let mut serving = self.instances.iter().filter(|instance| instance.in_service());
        let is_unlimited =
            self.waiters.is_empty() && self.is_awake() && serving.all(|instance| instance.is_unlimited());
        is_unlimited.then_some((config.protocol, config.timeouts))
    }

    /// The instances that take new requests, and how many each is running.
    pub(crate) fn serving_instances(&self) -> impl Iterator<Item = (&Endpoint, u32)> {
        let serving = self.instances.iter().filter(|instance| instance.in_service());
        serving.map(|instance| (&instance.endpoint, instance.running))
    }

    /// A ticket whose [successors](Ticket::next_in_series) differ from all other tickets.
    pub(crate) fn start_ticket_series(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket::new(self.tickets, Duration::ZERO, AdmitOptions::default())
    }

    /// Takes over the load of requests that were admitted elsewhere. Each that still runs must be adopted.
    pub(crate) fn merge_load(&mut self, now: Moment, meter: Meter) {
        self.meter.merge(now.clock, meter);
    }

    /// Counts such a request against its instance, until [`Self::finish`].
    pub(crate) fn adopt(&mut self, slot: &Slot) {
        self.instances.adopt(&slot.endpoint);
    }
}
