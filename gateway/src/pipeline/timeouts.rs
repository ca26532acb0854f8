//! The timeouts of a forwarded request: its pool's, which are Knative's three, and its rule's.

use std::time::Duration;

use tidegate_activator::{Permit, Recall};
use tidegate_plugin::Refusal;
use tidegate_proto::{Forwarding, Timeouts};
use tokio::time::Instant;

use crate::pipeline::UpstreamSocket;

/// When a request reached each stage.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub(crate) arrived: Instant,
    /// Sending it again does not change this.
    pub(crate) forwarded: Instant,
    pub(crate) attempted: Instant,
}

pub(crate) struct Deadlines {
    pub(crate) upstream: UpstreamSocket,
    pub(crate) recall: Recall,
    /// The first of the deadlines that nothing moves.
    end: Option<Deadline>,
    response_start: Option<Deadline>,
    idle: Option<Duration>,
    last_output: Instant,
    /// How long nothing may pass either way, now and once the request has been sent.
    silence: Option<Duration>,
    silence_once_sent: Option<Duration>,
    last_traffic: Instant,
}

type Deadline = (Instant, &'static Refusal);

impl Deadlines {
    pub(crate) fn new(
        times: Times,
        permit: &Permit,
        rule: &Forwarding,
        has_body: bool,
        upstream: UpstreamSocket,
    ) -> Self {
        let Timeouts { total, response_start, idle } = permit.slot().timeouts;
        let end = first([
            deadline(times.forwarded, Some(total), const { &Refusal::REQUEST_TIMEOUT }),
            deadline(times.arrived, rule.request_timeout, const { &Refusal::ROUTE_TIMEOUT }),
            deadline(times.attempted, rule.attempt_timeout, const { &Refusal::BACKEND_TIMEOUT }),
        ]);
        Self {
            upstream,
            recall: permit.recall(),
            end,
            response_start: deadline(
                times.forwarded,
                response_start,
                const { &Refusal::RESPONSE_START_TIMEOUT },
            ),
            idle,
            last_output: times.forwarded,
            silence: if has_body { rule.send_timeout } else { rule.read_timeout },
            silence_once_sent: rule.read_timeout,
            last_traffic: times.attempted,
        }
    }

    pub(crate) fn saw_output(&mut self, starts_response: bool) {
        self.response_start.take_if(|_| starts_response);
        if self.idle.is_some() || self.silence.is_some() {
            self.last_output = Instant::now();
            self.last_traffic = self.last_output;
        }
    }

    pub(crate) fn saw_input(&mut self, is_last: bool) {
        if is_last {
            self.silence = self.silence_once_sent;
        }
        if self.silence.is_some() {
            self.last_traffic = Instant::now();
        }
    }

    pub(crate) fn first(&self) -> Option<Deadline> {
        first([
            self.end,
            self.response_start,
            deadline(self.last_output, self.idle, const { &Refusal::IDLE_TIMEOUT }),
            deadline(self.last_traffic, self.silence, const { &Refusal::BACKEND_TIMEOUT }),
        ])
    }
}

fn deadline(from: Instant, limit: Option<Duration>, timeout: &'static Refusal) -> Option<Deadline> {
    Some((from.checked_add(limit?)?, timeout))
}

fn first<const N: usize>(deadlines: [Option<Deadline>; N]) -> Option<Deadline> {
    deadlines.into_iter().flatten().min_by_key(|&(due, _)| due)
}
