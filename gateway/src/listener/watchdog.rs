//! Deadlines for a connection or stream, from waiting for a request to the end of its response.
//!
//! Pingora's timeouts apply to single reads, and nothing can interrupt its forwarding loop. So the
//! watchdog polls the work and keeps the time beside it, in the same task. When one of a request's
//! timeouts or the instance's time to drain runs out, it cuts the connection to the app: the loop
//! fails, and the proxy still has the client to answer. Any other deadline simply drops the work.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use tidegate_plugin::Refusal;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep};

use crate::pipeline::UpstreamSocket;
pub(crate) use crate::pipeline::timeouts::{Deadlines, Times};

/// Longer than the 60 s after which most load balancers close their side.
pub(crate) const IDLE_CONNECTION: Duration = Duration::from_secs(75);
/// From the first byte of a request to the end of its head.
const REQUEST_HEAD: Duration = Duration::from_secs(10);
/// For a client to take the gateway's own answer.
const ERROR_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

tokio::task_local! {
    static PHASE: RefCell<Phase>;
}

enum Phase {
    Idle {
        until: Instant,
    },
    ReadingHead {
        until: Instant,
    },
    /// The activator keeps the time.
    Admitting,
    Forwarded(Deadlines),
    Answering {
        until: Instant,
        timeout: Option<Refusal>,
    },
}

/// Runs work, unless it misses a deadline that it has set with the functions below. A future that was made
/// beforehand would have room in the task twice.
pub(crate) fn supervise<F: Future>(begin: impl FnOnce() -> F) -> impl Future<Output = Option<F::Output>> {
    PHASE.scope(RefCell::new(Phase::Admitting), async {
        let (mut work, mut alarm) = (pin!(begin()), pin!(sleep(IDLE_CONNECTION)));
        poll_fn(|cx| {
            if let Poll::Ready(output) = work.as_mut().poll(cx) {
                return Poll::Ready(Some(output));
            }
            while let Some(due) = with(|phase| phase.due(cx)).flatten() {
                // An alarm that is early can stay, so most requests never touch the timer wheel.
                if due < alarm.deadline() {
                    alarm.as_mut().reset(due);
                }
                // Work that always uses up the task's budget must not hide the alarm.
                ready!(unconstrained(alarm.as_mut()).poll_unpin(cx));
                if due > alarm.deadline() {
                    alarm.as_mut().reset(due);
                } else if with(|phase| phase.time_out(cx)) != Some(true) {
                    return Poll::Ready(None);
                }
            }
            Poll::Pending
        })
        .await
    })
}

pub(crate) fn await_request(idle_timeout: Duration) {
    enter(Phase::Idle { until: Instant::now() + idle_timeout });
}

pub(crate) fn saw_request_bytes() {
    with(|phase| {
        if matches!(phase, Phase::Idle { .. }) {
            *phase = Phase::ReadingHead { until: Instant::now() + REQUEST_HEAD };
        }
    });
}

pub(crate) fn admitting() {
    enter(Phase::Admitting);
}

pub(crate) fn forwarded(clocks: Deadlines) {
    enter(Phase::Forwarded(clocks));
}

/// Notes that the connection to the app is pooled or closed. The client may still be taking the response, and a
/// timeout must not cut what now belongs to another request.
pub(crate) fn upstream_released() {
    with(|phase| {
        if let Phase::Forwarded(clocks) = phase {
            clocks.upstream = UpstreamSocket::NONE;
        }
    });
}

/// Notes output from the app. The head of a WebSocket does not yet start its response.
pub(crate) fn saw_output(starts_response: bool) {
    with(|phase| {
        if let Phase::Forwarded(clocks) = phase {
            clocks.saw_output(starts_response);
        }
    });
}

/// Notes a part of the request's body.
pub(crate) fn saw_input(is_last: bool) {
    with(|phase| {
        if let Phase::Forwarded(clocks) = phase {
            clocks.saw_input(is_last);
        }
    });
}

pub(crate) fn answering() {
    enter(Phase::Answering { until: Instant::now() + ERROR_WRITE_TIMEOUT, timeout: None });
}

/// The timeout for which the connection to the app was cut, if it was.
pub(crate) fn timed_out() -> Option<Refusal> {
    with(|phase| if let Phase::Answering { timeout, .. } = phase { timeout.clone() } else { None }).flatten()
}

/// Returns once there is such a timeout.
pub(crate) async fn time_is_up() {
    poll_fn(|_| timed_out().map_or(Poll::Pending, |_| Poll::Ready(()))).await
}

fn enter(next: Phase) {
    with(|phase| *phase = next);
}

/// Does nothing outside [`supervise`], as in the task that reads an HTTP/2 connection.
fn with<T>(action: impl FnOnce(&mut Phase) -> T) -> Option<T> {
    PHASE.try_with(|phase| action(&mut phase.borrow_mut())).ok()
}

impl Phase {
    /// The next deadline. The task is also woken if the request is recalled.
    fn due(&mut self, cx: &mut Context<'_>) -> Option<Instant> {
        if matches!(self, Self::Forwarded(clocks) if clocks.recall.poll(cx).is_ready()) {
            self.cut(Some(Refusal::DRAIN_TIMEOUT), cx);
        }
        match self {
            Self::Idle { until } | Self::ReadingHead { until } | Self::Answering { until, .. } => {
                Some(*until)
            }
            Self::Admitting => None,
            Self::Forwarded(clocks) => clocks.first().map(|(due, _)| due),
        }
    }

    /// Returns whether the work may go on, to tell the client.
    fn time_out(&mut self, cx: &Context<'_>) -> bool {
        let Self::Forwarded(clocks) = self else { return false };
        let timeout = clocks.first().map(|(_, timeout)| timeout.clone());
        self.cut(timeout, cx);
        true
    }

    fn cut(&mut self, timeout: Option<Refusal>, cx: &Context<'_>) {
        cx.waker().wake_by_ref();
        if let Self::Forwarded(clocks) = self {
            clocks.upstream.cut();
        }
        *self = Self::Answering { until: Instant::now() + ERROR_WRITE_TIMEOUT, timeout };
    }
}
