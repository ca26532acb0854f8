//! Samples of a pool's callers, for those who ask what woke it and what keeps it awake.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate_proto::{Caller, Callers};

use crate::queue::Ticket;

/// The most running requests that are described at once.
const MAX_DESCRIBED: usize = 16;

/// Samples one request for each regular report, and the one that wakes the pool. The others cost nothing.
#[derive(Debug, Default)]
pub(crate) struct CallerSampler {
    recent: Option<Caller>,
    waking: Option<Caller>,
    first_answer: Option<Duration>,
    described: BTreeMap<Ticket, Caller>,
}

impl CallerSampler {
    /// Notes a request that counts as load. `wakes` says that it found the pool asleep.
    pub(crate) fn arrived(&mut self, ticket: Ticket, wakes: bool, describe: impl FnOnce() -> Caller) {
        let is_first = wakes && self.waking.is_none();
        if self.recent.is_some() && !is_first {
            return;
        }
        let caller = describe();
        if is_first {
            self.waking = Some(caller.clone());
            self.first_answer = None;
        }
        if self.described.len() < MAX_DESCRIBED {
            self.described.insert(ticket, caller.clone());
        }
        self.recent = Some(caller);
    }

    pub(crate) fn awaits_first_answer(&self) -> bool {
        self.waking.is_some() && self.first_answer.is_none()
    }

    pub(crate) fn answered(&mut self, clock: impl FnOnce() -> Duration) {
        if self.awaits_first_answer() {
            self.first_answer = Some(clock());
        }
    }

    /// A regular report takes the samples; an early one only names who is waking the pool.
    pub(crate) fn report<T, U>(
        &mut self,
        regular: bool,
        running: &BTreeMap<Ticket, T>,
        held: &BTreeMap<Ticket, U>,
    ) -> Option<Box<Callers>> {
        let mut callers = Callers { waking: self.waking.clone(), ..Callers::default() };
        if regular {
            self.described.retain(|ticket, _| running.contains_key(ticket) || held.contains_key(ticket));
            let oldest = running.keys().find(|ticket| !ticket.options.passive);
            callers.oldest_since = oldest.map(|ticket| ticket.arrived);
            callers.oldest = oldest.and_then(|ticket| self.described.get(ticket).cloned());
            callers.recent = self.recent.take();
            callers.first_answer = self.first_answer.take();
            if callers.first_answer.is_some() || running.is_empty() && held.is_empty() {
                self.waking = None;
            }
        }
        (callers != Callers::default()).then(|| Box::new(callers))
    }
}
