//! A queue that requests can await.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_plugin::{Admission, Refusal};
use tidegate_proto::{Pool, PoolId, PoolReport};
use tokio::sync::{Notify, oneshot};

use crate::{Activator, Arrival, Moment, Queue, Slot, Ticket};

type Verdict = Result<Slot, Refusal>;

/// The way into one pool.
#[derive(Debug)]
pub struct Gate {
    id: PoolId,
    activator: Arc<Activator>,
    state: Mutex<State>,
    timer_moved: Notify,
}

#[derive(Debug, Default)]
struct State {
    queue: Queue,
    waiters: BTreeMap<Ticket, oneshot::Sender<Verdict>>,
    /// How many held requests the activator has on this gate's account.
    counted: u32,
    listed: bool,
    /// When the timer task wakes, while there is one.
    timer: Option<Duration>,
}

/// A request's slot. Dropping it ends the request.
#[derive(Debug)]
pub struct Permit {
    gate: Arc<Gate>,
    /// `None` only while the permit is being consumed.
    slot: Option<Slot>,
}

/// A held request. Dropping it takes the request out of the queue.
struct Waiter {
    gate: Arc<Gate>,
    ticket: Ticket,
    verdict: oneshot::Receiver<Verdict>,
}

impl Gate {
    /// A gate that refuses requests until it is configured.
    pub fn new(activator: &Arc<Activator>, id: PoolId) -> Arc<Self> {
        Arc::new(Self {
            id,
            activator: activator.clone(),
            state: Mutex::default(),
            timer_moved: Notify::new(),
        })
    }

    /// Takes the pool's present state; `None` removes it.
    pub fn configure(self: &Arc<Self>, pool: Option<&Pool>) {
        self.change(|state, _| state.queue.configure(pool));
    }

    /// How many requests are held, and how many are running.
    pub fn occupancy(&self) -> (u32, u32) {
        let state = self.state.lock();
        (state.queue.held(), state.queue.running())
    }

    pub(crate) fn settle(self: &Arc<Self>) {
        self.change(|_, _| ());
    }

    pub(crate) fn report(&self, load_since: Option<Duration>) -> Option<(PoolId, PoolReport)> {
        let mut state = self.state.lock();
        Some((self.id.clone(), state.queue.report(self.activator.now(), load_since)?))
    }

    pub(crate) fn stays_listed(&self) -> bool {
        let mut state = self.state.lock();
        state.listed = !state.queue.is_idle();
        state.listed
    }

    /// Gives the queue one input, and carries out all that follows from it.
    fn change<T>(self: &Arc<Self>, input: impl FnOnce(&mut State, Moment) -> T) -> T {
        let state = &mut *self.state.lock();
        let now = self.activator.now();
        let output = input(state, now);
        while let Some((ticket, verdict)) = state.queue.poll(now) {
            // A waiter takes its sender out, under this lock, before it stops listening.
            if let Some(waiter) = state.waiters.remove(&ticket) {
                waiter.send(verdict).ok();
            }
        }
        let held = state.queue.held();
        self.activator.recount(std::mem::replace(&mut state.counted, held), held);
        if !state.listed && !state.queue.is_idle() {
            state.listed = true;
            self.activator.list(self);
        }
        if state.queue.take_news() {
            self.activator.announce();
        }
        if let Some(due) = state.queue.next_timer(now)
            && state.timer.is_none_or(|timer| due < timer)
        {
            match state.timer.replace(due) {
                Some(_) => self.timer_moved.notify_one(),
                None => drop(tokio::spawn(self.clone().keep_time(due))),
            }
        }
        output
    }

    /// Settles the queue whenever its timer is due, until it has none.
    async fn keep_time(self: Arc<Self>, mut due: Duration) {
        loop {
            tokio::select! {
                () = self.activator.sleep_until(due) => {}
                () = self.timer_moved.notified() => {}
            }
            let settled_at = self.change(|_, now| now);
            let mut state = self.state.lock();
            state.timer = state.queue.next_timer(settled_at);
            let Some(next) = state.timer else { return };
            due = next;
        }
    }

    fn enlist(self: &Arc<Self>, state: &mut State, ticket: Ticket) -> Waiter {
        let (sender, verdict) = oneshot::channel();
        state.waiters.insert(ticket, sender);
        Waiter { gate: self.clone(), ticket, verdict }
    }

    fn permit(self: &Arc<Self>, slot: Slot) -> Permit {
        Permit { gate: self.clone(), slot: Some(slot) }
    }
}

impl Admission for Gate {
    type Permit = Permit;

    async fn admit(self: &Arc<Self>) -> Result<Permit, Refusal> {
        let at_once =
            self.change(|state, now| match state.queue.arrive(now, |held| self.activator.reserve(held)) {
                Arrival::Run(slot) => Ok(Ok(slot)),
                Arrival::Refused(refusal) => Ok(Err(refusal)),
                Arrival::Held(ticket) => {
                    state.counted += 1;
                    Err(self.enlist(state, ticket))
                }
            });
        match at_once {
            Ok(verdict) => verdict.map(|slot| self.permit(slot)),
            Err(waiter) => waiter.wait().await,
        }
    }
}

impl Permit {
    /// Where and how the request runs.
    pub fn slot(&self) -> &Slot {
        self.slot.as_ref().expect("a permit has its slot until it is consumed")
    }

    /// Notes that the request has connected to its instance.
    pub fn connected(&mut self) {
        if let Some(slot) = self.slot.as_mut().filter(|slot| slot.is_trial()) {
            self.gate.change(|state, _| state.queue.connected(slot));
        }
    }

    /// Sets aside the instance, which could not be reached, and waits for another slot.
    pub async fn exchange(mut self) -> Result<Self, Refusal> {
        let slot = self.slot.take().expect("a permit has its slot until it is consumed");
        let waiter = self.gate.change(|state, now| {
            let ticket = state.queue.unreachable(now, slot);
            self.gate.enlist(state, ticket)
        });
        waiter.wait().await
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            self.gate.change(|state, now| state.queue.finish(now, slot));
        }
    }
}

impl Waiter {
    async fn wait(mut self) -> Result<Permit, Refusal> {
        let verdict = (&mut self.verdict).await.unwrap_or(Err(Refusal::NO_BACKEND));
        verdict.map(|slot| self.gate.permit(slot))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.verdict.is_terminated() {
            return;
        }
        self.gate.change(|state, now| {
            state.waiters.remove(&self.ticket);
            match self.verdict.try_recv() {
                Ok(Ok(unused)) => state.queue.finish(now, unused),
                _ => state.queue.leave(now, self.ticket),
            }
        });
    }
}
