//! One pool's waiters and slots, as a state machine that is handed the time.

mod instances;
mod meter;
mod moment;
mod pacer;
#[cfg(test)]
mod properties;
mod ring;
#[cfg(test)]
mod tests;
mod ticket;
mod unlimited;

use std::collections::BTreeSet;
use std::time::Duration;

use tidegate_plugin::Refusal;
use tidegate_proto::{EndpointId, Hold, Load, Pool, PoolReport, PoolState, Protocol, Timeouts};

use self::instances::Instances;
pub(crate) use self::meter::Meter;
pub use self::moment::Moment;
use self::pacer::Pacer;
pub use self::ticket::{AdmitOptions, Slot, Ticket};

/// The `Retry-After` of a passive request to a pool whose last start failed.
const BROKEN_RETRY: Duration = Duration::from_secs(30);

/// What becomes of a new request.
#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It runs at once.
    Run(Slot),
    /// It waits, until [`Queue::poll`] gives it a slot or a refusal.
    Held(Ticket),
    /// It is answered at once.
    Refused(Refusal),
}

/// The requests of one pool at one gateway.
///
/// After each input, and when the time reaches [`next_timer`](Self::next_timer), call
/// [`poll`](Self::poll) until it gives nothing; then check [`take_report_pending`](Self::take_report_pending).
#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// `None` before the pool is known and after it is removed.
    config: Option<PoolConfig>,
    unrouted: bool,
    instances: Instances,
    waiters: BTreeSet<Ticket>,
    tickets: u64,
    meter: Meter,
    /// Held and running requests that are not load, and so are not in the meter.
    passive: u32,
    passive_held: u32,
    /// Held and running requests that are TCP connections.
    connections: u32,
    pacer: Option<Pacer>,
    report_pending: bool,
}

#[derive(Clone, Debug)]
struct PoolConfig {
    protocol: Protocol,
    timeouts: Timeouts,
    hold: Hold,
    refusal: Option<Refusal>,
    starting: u32,
    contended: bool,
    /// The answer to a passive request while no instance serves or is on its way.
    asleep_refusal: Refusal,
}

impl Queue {
    /// Takes the pool's present state; `None` removes it. Running requests carry on either way.
    pub fn configure(&mut self, pool: Option<&Pool>) {
        self.instances.replace(pool.map_or(&[], |pool| &pool.endpoints));
        self.config = pool.map(|pool| PoolConfig {
            protocol: pool.protocol,
            timeouts: pool.timeouts,
            hold: pool.hold,
            refusal: match &pool.state {
                PoolState::Serving => None,
                PoolState::Stopped(stop) => Some(Refusal::stopped(stop)),
                PoolState::DependencyStopped(name) => Some(Refusal::dependency_stopped(name)),
                PoolState::Empty => Some(Refusal::NO_ENDPOINTS),
                PoolState::Failing { reason, retry_after } => {
                    Some(Refusal::start_failed(reason, *retry_after))
                }
            },
            starting: pool.starting,
            contended: pool.contended,
            asleep_refusal: (pool.broken.as_ref())
                .map_or(Refusal::ASLEEP, |reason| Refusal::start_failed(reason, BROKEN_RETRY)),
        });
    }

    /// Says whether any rule gives the pool weight. While none does, as when the pool is removed,
    /// held and new requests get [`Refusal::NO_BACKEND`], which tells the gate to have them routed again.
    pub fn set_routed(&mut self, routed: bool) {
        self.unrouted = !routed;
    }

    /// Takes a new request. If it has to wait, `find_room` is told how many already do here, and
    /// says whether the gateway can hold one more.
    pub fn arrive(&mut self, now: Moment, find_room: impl FnOnce(u32) -> bool) -> Arrival {
        self.arrive_since(now, now.clock, AdmitOptions::default(), find_room)
    }

    /// Takes a request from another queue. Its place and its deadline follow from when it `arrived` there.
    pub fn arrive_since(
        &mut self,
        now: Moment,
        arrived: Duration,
        options: AdmitOptions,
        find_room: impl FnOnce(u32) -> bool,
    ) -> Arrival {
        let max_held = match self.serving(options.passive) {
            Ok(config) => config.hold.max_held,
            Err(refusal) => return Arrival::Refused(refusal),
        };
        if !options.passive {
            self.meter.count_arrival();
        }
        self.tickets += 1;
        let ticket = Ticket::new(self.tickets, arrived, options);
        if self.waiters.is_empty()
            && let Some(slot) = self.occupy(now, ticket, u32::MAX)
        {
            self.enter(now, ticket);
            return Arrival::Run(slot);
        }
        if self.held() >= max_held || !find_room(self.held()) {
            return Arrival::Refused(Refusal::QUEUE_FULL);
        }
        self.enter(now, ticket);
        self.hold(now, ticket);
        Arrival::Held(ticket)
    }

    /// Forgets a held request whose client has left.
    pub fn leave(&mut self, now: Moment, ticket: Ticket) {
        if self.unhold(ticket) {
            self.exit(now, ticket);
        }
    }

    /// Notes that a request has connected, which returns an ejected instance to service.
    pub fn connected(&mut self, slot: &mut Slot) {
        if std::mem::take(&mut slot.half_open) {
            self.instances.restore(&slot.endpoint);
        }
    }

    /// Ejects an instance that a request could not connect to. The request is held again in its
    /// old place, even if the queue is full.
    pub fn unreachable(&mut self, now: Moment, slot: Slot) -> Ticket {
        self.instances.eject(&slot.endpoint, slot.half_open, now.clock);
        self.vacate(&slot);
        self.hold(now, slot.ticket);
        slot.ticket
    }

    /// Counts the status of a running request's response.
    pub fn answered(&mut self, is_error: bool) {
        self.meter.count_response(is_error);
    }

    /// Counts an error for a response whose status has been counted as none.
    pub(crate) fn failed_late(&mut self) {
        self.meter.count_late_error();
    }

    /// Stops counting a running request as load, or counts it again as if it had just arrived.
    pub fn set_passive(&mut self, now: Moment, slot: &mut Slot, passive: bool) {
        self.exit(now, slot.ticket);
        slot.ticket.options.passive = passive;
        self.enter(now, slot.ticket);
        if !passive {
            self.meter.count_arrival();
        }
    }

    /// Ends a running request.
    pub fn finish(&mut self, now: Moment, slot: Slot) {
        self.vacate(&slot);
        self.exit(now, slot.ticket);
    }

    /// The slot or refusal of the oldest held request, if it need wait no longer.
    pub fn poll(&mut self, now: Moment) -> Option<(Ticket, Result<Slot, Refusal>)> {
        let ticket = *self.waiters.first()?;
        let outcome = match self.serving(ticket.options.passive) {
            Err(refusal) => Err(refusal),
            Ok(config) if now.clock >= ticket.arrived.saturating_add(config.hold.timeout) => {
                Err(Refusal::HOLD_TIMEOUT)
            }
            Ok(_) => {
                let share = self.share(now, ticket);
                Ok(self.occupy(now, ticket, share)?)
            }
        };
        self.unhold(ticket);
        if outcome.is_err() {
            self.exit(now, ticket);
        }
        Some((ticket, outcome))
    }

    /// When time alone may next change what [`poll`](Self::poll) says.
    pub fn next_timer(&self, now: Moment) -> Option<Duration> {
        let (oldest, timeout) = (self.waiters.first()?, self.config.as_ref()?.hold.timeout);
        let pacing_ends =
            self.pacer.map(|pacer| pacer.ends(oldest.arrived, timeout)).filter(|&end| end > now.clock);
        let deadline = oldest.arrived.saturating_add(timeout);
        [Some(deadline), pacing_ends, self.instances.next_half_open(now.clock)].into_iter().flatten().min()
    }

    /// Whether something has happened, since the last call, that the scaler should hear at once.
    pub fn take_report_pending(&mut self) -> bool {
        std::mem::take(&mut self.report_pending)
    }

    /// What to tell the scaler, unless that is nothing. A regular report gives the time of the one
    /// before it as `load_since`, and takes the load; an early one gives `None`.
    pub fn report(&mut self, now: Moment, load_since: Option<Duration>) -> Option<PoolReport> {
        let busy = self.instances.iter().filter(|instance| instance.running > 0);
        let report = PoolReport {
            load: load_since.map_or_else(Load::default, |since| self.meter.take(now.clock, since)),
            held: self.waiters.len() as u32,
            oldest_held: self
                .waiters
                .first()
                .map_or(Duration::ZERO, |oldest| now.clock.saturating_sub(oldest.arrived)),
            running: busy.map(|instance| (instance.endpoint.id.clone(), instance.running)).collect(),
            passive_held: self.passive_held,
            passive_running: self.passive - self.passive_held,
            connections: self.connections,
            ..PoolReport::default()
        };
        (report != PoolReport::default()).then_some(report)
    }

    /// Requests held now.
    pub fn held(&self) -> u32 {
        self.waiters.len() as u32
    }

    /// Requests running now.
    pub fn running(&self) -> u32 {
        self.meter.present() + self.passive - self.held()
    }

    /// Whether it has no requests, and no load left to report.
    pub fn is_idle(&self) -> bool {
        self.meter.is_idle() && self.passive == 0
    }

    /// Whether some instance takes new requests, however busy it is.
    pub fn is_awake(&self) -> bool {
        self.instances.iter().any(|instance| instance.in_service())
    }

    pub(crate) fn ejected(&self) -> u32 {
        self.instances.iter().filter(|instance| instance.is_ejected()).count() as u32
    }

    pub(crate) fn hold_timeout(&self) -> Duration {
        self.config.as_ref().map_or(Duration::ZERO, |config| config.hold.timeout)
    }

    pub(crate) fn is_draining(&self, id: &EndpointId) -> bool {
        self.instances.iter().any(|instance| instance.endpoint.id == *id && instance.endpoint.draining)
    }

    pub(crate) fn refusal(&self, passive: bool) -> Option<Refusal> {
        self.serving(passive).err()
    }

    fn serving(&self, passive: bool) -> Result<&PoolConfig, Refusal> {
        let Some(config) = self.config.as_ref().filter(|_| !self.unrouted) else {
            return Err(Refusal::NO_BACKEND);
        };
        if let Some(refusal) = &config.refusal {
            return Err(refusal.clone());
        }
        if passive && config.starting == 0 && !self.is_awake() {
            return Err(config.asleep_refusal.clone());
        }
        Ok(config)
    }

    fn enter(&mut self, now: Moment, ticket: Ticket) {
        self.connections += u32::from(ticket.options.is_connection);
        if ticket.options.passive { self.passive += 1 } else { self.meter.enter(now.clock) }
    }

    fn exit(&mut self, now: Moment, ticket: Ticket) {
        self.connections -= u32::from(ticket.options.is_connection);
        if ticket.options.passive { self.passive -= 1 } else { self.meter.exit(now.clock) }
    }

    fn hold(&mut self, now: Moment, ticket: Ticket) {
        self.report_pending |=
            self.waiters.is_empty() || !self.instances.iter().any(|instance| instance.is_usable(now));
        self.waiters.insert(ticket);
        self.passive_held += u32::from(ticket.options.passive);
    }

    fn unhold(&mut self, ticket: Ticket) -> bool {
        let was_held = self.waiters.remove(&ticket);
        self.passive_held -= u32::from(was_held && ticket.options.passive);
        if was_held && self.waiters.is_empty() {
            self.report_pending = true;
            self.pacer = None;
        }
        was_held
    }

    fn occupy(&mut self, now: Moment, ticket: Ticket, share: u32) -> Option<Slot> {
        let &PoolConfig { protocol, timeouts, .. } = self.config.as_ref()?;
        let (endpoint, half_open) = self.instances.occupy(now, share, ticket.options)?;
        Some(Slot {
            half_open,
            ..Slot::new(endpoint.id.clone(), endpoint.address, protocol, timeouts, ticket)
        })
    }

    fn vacate(&mut self, slot: &Slot) {
        self.report_pending |= self.instances.vacate(&slot.endpoint, slot.half_open);
        // The scaler must hear of a contended slot even if a request of this gateway takes it, because the oldest
        // held request may now be another gateway's.
        self.report_pending |= self.config.as_ref().is_some_and(|config| config.contended);
    }

    /// How many requests an instance without a limit may run before `ticket` has to wait.
    fn share(&mut self, now: Moment, ticket: Ticket) -> u32 {
        let Some(config) = self.config.as_ref().filter(|config| config.starting > 0) else { return u32::MAX };
        let ready = self.instances.iter().filter(|instance| instance.is_usable(now)).count() as u32;
        if ready == 0 {
            return u32::MAX;
        }
        let pacer = self.pacer.get_or_insert(Pacer::begin(now.clock));
        if now.clock >= pacer.ends(ticket.arrived, config.hold.timeout) {
            return u32::MAX;
        }
        pacer.share(self.meter.present(), ready.saturating_add(config.starting))
    }
}
