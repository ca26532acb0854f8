//! Samples of a pool's callers, for those who ask what woke it and what keeps it awake.

use std::time::Duration;

use tidegate_proto::{Caller, Callers};

/// Samples one request for each regular report, and the one that wakes the pool. The others cost nothing.
#[derive(Debug, Default)]
pub(crate) struct CallerSampler {
    recent: Option<Caller>,
    waking: Option<Caller>,
    first_answer: Option<Duration>,
}

impl CallerSampler {
    /// Notes a request that counts as load. `wakes` says that it found the pool asleep.
    pub(crate) fn arrived(&mut self, wakes: bool, describe: impl FnOnce() -> Caller) {
        let is_first = wakes && self.waking.is_none();
        if self.recent.is_some() && !is_first {
            return;
        }
        let caller = describe();
        if is_first {
            self.waking = Some(caller.clone());
            self.first_answer = None;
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
    pub(crate) fn report(&mut self, regular: bool, has_requests: bool) -> Callers {
        let mut callers = Callers { waking: self.waking.clone(), ..Callers::default() };
        if regular {
            callers.recent = self.recent.take();
            callers.first_answer = self.first_answer.take();
            if callers.first_answer.is_some() || !has_requests {
                self.waking = None;
            }
        }
        callers
    }
}
