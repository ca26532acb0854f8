//! The deadlines of one attempt: Knative's three timeouts, which belong to the pool, and those of the rule.

use std::task::{Context, Poll};
use std::time::Duration;

use tidegate_plugin::Refusal;
use tidegate_proto::{Forwarding, Timeouts};
use tokio::time::Instant;

use super::abort::Abort;
use crate::http::Timer;

pub(super) struct Deadlines {
    /// The first of the deadlines that no traffic moves.
    end: Option<Deadline>,
    response_start: Option<Deadline>,
    /// How long the app may send nothing.
    idle_timeout: Option<Duration>,
    last_output: Instant,
    /// How long nothing may pass in either direction. It is the rule's send timeout, and then its read timeout.
    silence_timeout: Option<Duration>,
    read_timeout: Option<Duration>,
    /// A further limit on silence, which applies once one direction has ended for good.
    half_closed_timeout: Option<Duration>,
    last_traffic: Instant,
}

#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    /// What the client is told. With `None` it is told nothing, and the request ends as if the client had left.
    refusal: Option<&'static Refusal>,
}

impl Deadlines {
    /// `forwarded` is when the request's first attempt began, and `now` is when this one does.
    pub(super) fn new(
        pool: Timeouts,
        rule: &Forwarding,
        arrived: Instant,
        forwarded: Instant,
        now: Instant,
    ) -> Self {
        Self {
            end: earliest([
                deadline(forwarded, Some(pool.total), const { Some(&Refusal::REQUEST_TIMEOUT) }),
                deadline(arrived, rule.request_timeout, const { Some(&Refusal::ROUTE_TIMEOUT) }),
                deadline(now, rule.attempt_timeout, const { Some(&Refusal::BACKEND_TIMEOUT) }),
            ]),
            response_start: deadline(
                forwarded,
                pool.response_start,
                const { Some(&Refusal::RESPONSE_START_TIMEOUT) },
            ),
            idle_timeout: pool.idle,
            last_output: forwarded,
            silence_timeout: rule.send_timeout,
            read_timeout: rule.read_timeout,
            half_closed_timeout: None,
            last_traffic: now,
        }
    }

    /// Notes a frame from the client.
    pub(super) fn on_input(&mut self, is_last: bool) {
        if is_last {
            self.silence_timeout = self.read_timeout;
        }
        // Most requests have no timeout that needs the time, and reading the clock is not free.
        if self.silence_timeout.is_some() || self.half_closed_timeout.is_some() {
            self.last_traffic = Instant::now();
        }
    }

    /// Notes a head or a frame from the app.
    pub(super) fn on_output(&mut self, starts_response: bool) {
        if starts_response {
            self.response_start = None;
        }
        if self.idle_timeout.is_some() || self.silence_timeout.is_some() || self.half_closed_timeout.is_some()
        {
            self.last_output = Instant::now();
            self.last_traffic = self.last_output;
        }
    }

    /// From now on, the direction that is still open may be silent for only so long. A peer that has gone for good
    /// looks the same as one that has closed its half, and must not keep its slot.
    pub(super) fn limit_half_closed(&mut self, timeout: Duration) {
        if self.half_closed_timeout.is_none() {
            self.half_closed_timeout = Some(timeout);
            self.last_traffic = Instant::now();
        }
    }

    /// Ready when the first deadline has passed.
    pub(super) fn poll_expiry(&self, cx: &mut Context<'_>, timer: &mut Timer) -> Poll<Abort> {
        let Some(Deadline { at, refusal }) = earliest([
            self.end,
            self.response_start,
            deadline(self.last_output, self.idle_timeout, const { Some(&Refusal::IDLE_TIMEOUT) }),
            deadline(self.last_traffic, self.silence_timeout, const { Some(&Refusal::BACKEND_TIMEOUT) }),
            deadline(self.last_traffic, self.half_closed_timeout, None),
        ]) else {
            return Poll::Pending;
        };
        timer.poll_until(cx, at).map(|()| refusal.cloned().map_or(Abort::ClientLeft, Abort::from))
    }
}

fn deadline(from: Instant, timeout: Option<Duration>, refusal: Option<&'static Refusal>) -> Option<Deadline> {
    Some(Deadline { at: from.checked_add(timeout?)?, refusal })
}

fn earliest<const N: usize>(deadlines: [Option<Deadline>; N]) -> Option<Deadline> {
    deadlines.into_iter().flatten().min_by_key(|deadline| deadline.at)
}
