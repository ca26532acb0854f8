//! A queue that requests can await.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_plugin::Refusal;
use tidegate_proto::{Caller, EndpointId, Pool, PoolId, PoolReport};
use tokio::sync::{Notify, oneshot};

use crate::witness::Witness;
use crate::{Activator, Arrival, Denial, Moment, Permit, Queue, Recall, Slot, Ticket, Transfer, Wish};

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
    running: BTreeMap<Ticket, (EndpointId, Recall)>,
    /// How many held requests the activator has on this gate's account.
    counted: u32,
    listed: bool,
    witness: Witness,
    /// When the timer task wakes, while there is one.
    timer: Option<Duration>,
}

#[derive(Debug)]
enum Verdict {
    Run(Slot, Recall),
    /// With the end of the turn of the request before it, if both are moving.
    Denied(Denial, Option<oneshot::Receiver<()>>),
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
        self.change(|state, _| {
            state.queue.configure(pool);
            for expired in pool.iter().flat_map(|pool| &pool.endpoints).filter(|endpoint| endpoint.expired) {
                let requests = state.running.values().filter(|(endpoint, _)| *endpoint == expired.id);
                requests.for_each(|(_, recall)| recall.signal());
            }
        });
    }

    /// As [`Queue::set_routed`].
    pub fn set_routed(self: &Arc<Self>, routed: bool) {
        self.change(|state, _| state.queue.set_routed(routed));
    }

    /// Takes a slot, or a place in the queue, which the future waits in and gives up when it is dropped.
    /// `describe` is called if the request is taken as a sample.
    #[expect(clippy::result_large_err, reason = "it is a future, which the caller boxes as it awaits it")]
    pub fn admit(
        self: &Arc<Self>,
        transfer: Option<Transfer>,
        wish: Wish,
        describe: &dyn Fn() -> Caller,
    ) -> Result<Permit, impl Future<Output = Result<Permit, Denial>> + use<>> {
        let outcome = self.change(|state, now| {
            let arrived = transfer.as_ref().map_or(now.clock, |transfer| transfer.arrived);
            let (ticket, outcome) =
                match state.queue.arrive_since(now, arrived, wish, |held| self.activator.reserve(held)) {
                    Arrival::Refused(refusal) => return Err(Err(denial(refusal, arrived))),
                    Arrival::Run(slot) => (slot.ticket, Ok((state.start(&slot), slot))),
                    Arrival::Held(ticket) => {
                        state.counted += 1;
                        (ticket, Err(Ok(self.enlist(state, ticket))))
                    }
                };
            if !wish.passive {
                state.witness.arrived(ticket, outcome.is_err() && !state.queue.is_awake(), describe);
            }
            outcome
        });
        drop(transfer);
        match outcome {
            Ok((recall, slot)) => Ok(Permit::new(self.clone(), slot, recall)),
            Err(waiter) => Err(async { waiter?.wait().await }),
        }
    }

    /// How many requests are held, and how many are running.
    pub fn occupancy(&self) -> (u32, u32) {
        let state = self.state.lock();
        (state.queue.held(), state.queue.running())
    }

    /// As [`Queue::is_awake`].
    pub fn is_awake(&self) -> bool {
        self.state.lock().queue.is_awake()
    }

    pub(crate) fn connected(self: &Arc<Self>, slot: &mut Slot) {
        self.change(|state, _| state.queue.connected(slot));
    }

    pub(crate) fn answered(&self, is_error: bool) {
        let mut state = self.state.lock();
        state.queue.answered(is_error);
        state.witness.answered(|| self.activator.now().clock);
    }

    pub(crate) async fn exchange(self: &Arc<Self>, slot: Slot) -> Result<Permit, Denial> {
        let waiter = self.change(|state, now| {
            state.running.remove(&slot.ticket);
            let ticket = state.queue.unreachable(now, slot);
            self.enlist(state, ticket)
        });
        waiter.wait().await
    }

    pub(crate) fn finish(self: &Arc<Self>, slot: Slot) {
        self.change(|state, now| state.finish(now, slot));
    }

    pub(crate) fn settle(self: &Arc<Self>) {
        self.change(|_, _| ());
    }

    pub(crate) fn report(&self, load_since: Option<Duration>) -> Option<(PoolId, PoolReport)> {
        let State { queue, witness, running, waiters, .. } = &mut *self.state.lock();
        let report = queue.report(self.activator.now(), load_since)?;
        Some((
            self.id.clone(),
            PoolReport { callers: witness.report(load_since.is_some(), running, waiters), ..report },
        ))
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
        state.deliver_verdicts(now);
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

    async fn carry_out(self: &Arc<Self>, verdict: Verdict) -> Result<Permit, Denial> {
        match verdict {
            Verdict::Run(slot, recall) => Ok(Permit::new(self.clone(), slot, recall)),
            Verdict::Denied(denial, turn_before) => {
                if let Some(turn_before) = turn_before {
                    turn_before.await.ok();
                }
                Err(denial)
            }
        }
    }
}

impl State {
    fn deliver_verdicts(&mut self, now: Moment) {
        let mut last_turn = None;
        while let Some((ticket, outcome)) = self.queue.poll(now) {
            let verdict = match outcome.map_err(|refusal| denial(refusal, ticket.arrived)) {
                Ok(slot) => {
                    let recall = self.start(&slot);
                    Verdict::Run(slot, recall)
                }
                Err(Denial::Moved(transfer)) => {
                    let (turn, turn_ended) = oneshot::channel();
                    let transfer = Transfer { _turn: Some(turn), ..transfer };
                    Verdict::Denied(Denial::Moved(transfer), last_turn.replace(turn_ended))
                }
                Err(refused) => Verdict::Denied(refused, None),
            };
            // A waiter takes its sender out, under the gate's lock, before it stops listening.
            if let Some(waiter) = self.waiters.remove(&ticket) {
                waiter.send(verdict).ok();
            }
        }
    }

    fn start(&mut self, slot: &Slot) -> Recall {
        let recall = Recall::default();
        self.running.insert(slot.ticket, (slot.endpoint.clone(), recall.clone()));
        recall
    }

    fn finish(&mut self, now: Moment, slot: Slot) {
        self.running.remove(&slot.ticket);
        self.queue.finish(now, slot);
    }
}

impl Waiter {
    async fn wait(mut self) -> Result<Permit, Denial> {
        let verdict = (&mut self.verdict).await.map_err(|_| Denial::Refused(Refusal::NO_BACKEND))?;
        self.gate.carry_out(verdict).await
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
                Ok(Verdict::Run(unused, _)) => state.finish(now, unused),
                _ => state.queue.leave(now, self.ticket),
            }
        });
    }
}

fn denial(refusal: Refusal, arrived: Duration) -> Denial {
    if refusal == Refusal::NO_BACKEND {
        Denial::Moved(Transfer { arrived, _turn: None })
    } else {
        Denial::Refused(refusal)
    }
}
