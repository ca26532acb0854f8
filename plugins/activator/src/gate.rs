//! One pool's queue behind a lock, so that requests can await it, and the permits that it gives out.

mod shard;
mod state;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tidegate_plugin::Refusal;
use tidegate_proto::{Caller, Pool, PoolId, PoolReport};
use tokio::sync::{Notify, oneshot};

use self::shard::{Shard, ShardPermit};
use self::state::{State, Wakeup, denial};
use crate::activator::{Activator, ActiveGate};
use crate::denial::{Denial, Transfer};
use crate::drain_signal::DrainSignal;
use crate::queue::{AdmitOptions, Arrival, Moment, Slot, Ticket};

const HAS_SLOT: &str = "a permit has its slot until it is consumed";

type ShardsByThread = ThreadLocal<RefCell<Option<Arc<Shard>>>>;

/// Admits requests to one pool.
#[derive(Debug)]
pub struct Gate {
    id: PoolId,
    this: Weak<Gate>,
    activator: Arc<Activator>,
    state: Mutex<State>,
    /// Each thread's latest shard, which may have been closed since. A pool that sleeps has no use for the table.
    shards: OnceLock<Box<ShardsByThread>>,
    timer_moved: Notify,
}

/// A request's slot. Dropping it ends the request.
#[derive(Debug)]
pub struct Permit {
    gate: Arc<Gate>,
    slot: Option<Slot>,
    pub(crate) drain_signal: DrainSignal,
}

/// A held request. Dropping it takes the request out of the queue.
struct Waiter {
    gate: Arc<Gate>,
    ticket: Ticket,
    wakeup: oneshot::Receiver<Wakeup>,
}

impl Gate {
    /// A gate that refuses requests until it is configured.
    pub fn new(activator: &Arc<Activator>, id: PoolId) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            id,
            this: this.clone(),
            shards: OnceLock::new(),
            activator: activator.clone(),
            state: Mutex::default(),
            timer_moved: Notify::new(),
        })
    }

    /// Takes the pool's present state; `None` removes it.
    pub fn configure(self: &Arc<Self>, pool: Option<&Pool>) {
        self.change(|state, now| {
            state.close_shards(now);
            state.queue.configure(pool);
            for expired in pool.iter().flat_map(|pool| &pool.endpoints).filter(|endpoint| endpoint.expired) {
                for (endpoint, drain_signal) in state.running.values() {
                    if *endpoint == expired.id {
                        drain_signal.signal();
                    }
                }
            }
            state.end_streams_on_draining_instances(now);
        });
    }

    /// As [`Queue::set_routed`].
    pub fn set_routed(self: &Arc<Self>, routed: bool) {
        self.change(|state, now| {
            state.close_shards(now);
            state.queue.set_routed(routed);
        });
    }

    /// Returns a permit if a slot is free, and otherwise a future that waits in the queue. Dropping the future takes
    /// the request out of the queue. `describe` is called if the request is sampled.
    #[expect(clippy::result_large_err, reason = "it is a future, which the caller boxes as it awaits it")]
    pub fn admit(
        self: &Arc<Self>,
        transfer: Option<Transfer>,
        options: AdmitOptions,
        describe: &dyn Fn() -> Caller,
    ) -> Result<Permit, impl Future<Output = Result<Permit, Denial>> + use<>> {
        let outcome = self.change(|state, now| {
            let arrived = transfer.as_ref().map_or(now.clock, |transfer| transfer.arrived);
            let outcome =
                match state.queue.arrive_since(now, arrived, options, |held| self.activator.reserve(held)) {
                    Arrival::Refused(refusal) => return Err(Err(denial(refusal, arrived))),
                    Arrival::Run(slot) => Ok((state.start(&slot), slot)),
                    Arrival::Held(ticket) => {
                        state.counted += 1;
                        Err(Ok(self.add_waiter(state, ticket)))
                    }
                };
            if !options.passive {
                state.sampler.arrived(outcome.is_err() && !state.queue.is_awake(), describe);
            }
            outcome
        });
        // This request now has its place, so the one that was behind it in the old queue may follow.
        drop(transfer);
        match outcome {
            Ok((drain_signal, slot)) => Ok(Permit::new(self.clone(), slot, drain_signal)),
            Err(waiter) => Err(async { waiter?.wait().await }),
        }
    }

    /// How many requests are held, and how many are running.
    pub fn occupancy(&self) -> (u32, u32) {
        let mut state = self.state.lock();
        state.close_shards(self.activator.now());
        (state.queue.held(), state.queue.running())
    }

    /// What a new request would be refused with, however short the queue is.
    pub fn refusal(&self, passive: bool) -> Option<Refusal> {
        self.state.lock().queue.refusal(passive)
    }

    /// As [`Queue::is_awake`].
    pub fn is_awake(&self) -> bool {
        self.state.lock().queue.is_awake()
    }

    /// How many instances are ejected, because the last connection to them has failed.
    pub fn ejected(&self) -> u32 {
        self.state.lock().queue.ejected()
    }

    pub(crate) fn hold_timeout(&self) -> Duration {
        self.state.lock().queue.hold_timeout()
    }

    pub(crate) fn to_arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a gate exists only inside its Arc")
    }

    /// Admits a request that has no options through this thread's shard, if the pool allows shards.
    pub(crate) fn admit_to_shard(&self, describe: &dyn Fn() -> Caller) -> Option<ShardPermit> {
        let shard = &mut *self.shards.get_or_init(Box::default).get_or_default().borrow_mut();
        shard.as_ref().and_then(Shard::admit).or_else(|| {
            let gate = self.to_arc();
            gate.change(|state, _| {
                *shard = state.open_shard(&gate);
                let permit = shard.as_ref()?.admit()?;
                // Each report closes the shards, so this is the first request since the last sample was taken.
                state.sampler.arrived(false, describe);
                Some(permit)
            })
        })
    }

    fn connected(self: &Arc<Self>, slot: &mut Slot) {
        self.change(|state, _| state.queue.connected(slot));
    }

    fn answered(&self, is_error: bool) {
        let mut state = self.state.lock();
        state.queue.answered(is_error);
        state.sampler.answered(|| self.activator.now().clock);
    }

    fn failed_late(&self) {
        self.state.lock().queue.failed_late();
    }

    async fn eject_and_requeue(self: &Arc<Self>, slot: Slot) -> Result<Permit, Denial> {
        let waiter = self.change(|state, now| {
            state.close_shards(now);
            state.running.remove(&slot.ticket);
            let ticket = state.queue.unreachable(now, slot);
            self.add_waiter(state, ticket)
        });
        waiter.wait().await
    }

    fn finish(self: &Arc<Self>, slot: Slot) {
        self.change(|state, now| state.finish(now, slot));
    }

    /// Applies one input to the queue. Then it wakes the waiters that are done, updates the activator, and sets the
    /// timer.
    fn change<T>(self: &Arc<Self>, input: impl FnOnce(&mut State, Moment) -> T) -> T {
        let state = &mut *self.state.lock();
        let now = self.activator.now();
        let output = input(state, now);
        state.wake_waiters(now);
        let held = state.queue.held();
        self.activator.recount(std::mem::replace(&mut state.counted, held), held);
        if !state.is_active && !state.is_idle() {
            state.is_active = true;
            self.activator.mark_active(Arc::<Self>::downgrade(self));
        }
        if state.queue.take_report_pending() {
            self.activator.request_report();
        }
        if let Some(due) = state.queue.next_timer(now)
            && state.timer.is_none_or(|timer| due < timer)
        {
            let has_task = state.timer.is_some();
            state.timer = Some(due);
            if has_task {
                self.timer_moved.notify_one();
            } else {
                tokio::spawn(self.clone().run_timer(due));
            }
        }
        output
    }

    /// Polls the queue whenever its timer is due, until it has none.
    async fn run_timer(self: Arc<Self>, mut due: Duration) {
        loop {
            tokio::select! {
                () = self.activator.sleep_until(due) => {}
                () = self.timer_moved.notified() => {}
            }
            let polled_at = self.change(|_, now| now);
            let mut state = self.state.lock();
            state.timer = state.queue.next_timer(polled_at);
            let Some(next) = state.timer else { return };
            due = next;
        }
    }

    fn add_waiter(self: &Arc<Self>, state: &mut State, ticket: Ticket) -> Waiter {
        let (sender, wakeup) = oneshot::channel();
        state.waiters.insert(ticket, sender);
        Waiter { gate: self.clone(), ticket, wakeup }
    }

    async fn resume(self: &Arc<Self>, wakeup: Wakeup) -> Result<Permit, Denial> {
        match wakeup {
            Wakeup::Run(slot, drain_signal) => Ok(Permit::new(self.clone(), slot, drain_signal)),
            Wakeup::Denied(denial, turn_before) => {
                if let Some(turn_before) = turn_before {
                    turn_before.await.ok();
                }
                Err(denial)
            }
        }
    }
}

impl ActiveGate for Gate {
    fn poll_queue(self: Arc<Self>) {
        self.change(|_, _| ());
    }

    fn report(&self, load_since: Option<Duration>) -> Option<(PoolId, PoolReport)> {
        let mut state = self.state.lock();
        let now = self.activator.now();
        state.close_shards(now);
        Some((self.id.clone(), state.report(now, load_since)?))
    }

    fn refresh_is_active(&self) -> bool {
        let mut state = self.state.lock();
        state.is_active = !state.is_idle();
        state.is_active
    }
}

impl Permit {
    fn new(gate: Arc<Gate>, slot: Slot, drain_signal: DrainSignal) -> Self {
        Self { gate, slot: Some(slot), drain_signal }
    }

    /// Where and how the request runs.
    pub fn slot(&self) -> &Slot {
        self.slot.as_ref().expect(HAS_SLOT)
    }

    /// The signal to end the request early.
    pub fn drain_signal(&self) -> DrainSignal {
        self.drain_signal.clone()
    }

    /// Notes that the request has connected to its instance.
    pub fn connected(&mut self) {
        if let Some(slot) = self.slot.as_mut().filter(|slot| slot.is_half_open()) {
            self.gate.connected(slot);
        }
    }

    /// Notes that the response has begun. Unless the request is passive, it counts towards the pool's error rate.
    pub fn answered(&self, status: StatusCode) {
        let ticket = self.slot().ticket;
        if ticket.options.passive {
            self.gate.state.lock().passive_answers.insert(ticket, self.gate.activator.now().clock);
        } else {
            self.gate.answered(status.is_server_error());
        }
    }

    pub(crate) fn failed_late(&self) {
        if !self.slot().ticket.options.passive {
            self.gate.failed_late();
        }
    }

    /// As [`Queue::set_passive`].
    pub fn set_passive(&mut self, passive: bool) {
        let slot = self.slot.as_mut().expect(HAS_SLOT);
        self.gate.change(|state, now| state.set_passive(now, slot, passive));
    }

    /// Ejects the instance, which could not be reached, and waits for another slot.
    pub async fn eject_and_requeue(mut self) -> Result<Self, Denial> {
        let slot = self.slot.take().expect(HAS_SLOT);
        self.gate.eject_and_requeue(slot).await
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            self.gate.finish(slot);
        }
    }
}

impl Waiter {
    async fn wait(mut self) -> Result<Permit, Denial> {
        let wakeup = (&mut self.wakeup).await.map_err(|_| Denial::Refused(Refusal::NO_BACKEND))?;
        self.gate.resume(wakeup).await
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.wakeup.is_terminated() {
            return;
        }
        self.gate.change(|state, now| {
            state.waiters.remove(&self.ticket);
            match self.wakeup.try_recv() {
                Ok(Wakeup::Run(unused, _)) => state.finish(now, unused),
                _ => state.queue.leave(now, self.ticket),
            }
        });
    }
}
