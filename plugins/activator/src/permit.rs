//! What a request gets from a gate: a slot, or the reason why not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::task::AtomicWaker;
use http::StatusCode;
use tidegate_plugin::Refusal;
use tokio::sync::oneshot;

use crate::{Gate, Slot};

const HAS_SLOT: &str = "a permit has its slot until it is consumed";

/// A request's slot. Dropping it ends the request.
#[derive(Debug)]
pub struct Permit {
    gate: Arc<Gate>,
    slot: Option<Slot>,
    pub(crate) drain_signal: DrainSignal,
}

/// Tells a running request that its instance's time to drain is over.
#[derive(Clone, Debug, Default)]
pub struct DrainSignal(Arc<(AtomicBool, AtomicWaker)>);

/// Why a request got no permit.
#[derive(Debug)]
pub enum Denial {
    /// It is to be answered so.
    Refused(Refusal),
    /// The pool is gone, or no rule leads to it any more, so the request should be routed again.
    Moved(Transfer),
}

/// A moved request's standing, to be shown at its next gate. The request that was behind it waits
/// until then, or until this is dropped, so a queue moves in order.
#[derive(Debug)]
pub struct Transfer {
    pub(crate) arrived: Duration,
    pub(crate) _turn: Option<oneshot::Sender<()>>,
}

impl Permit {
    pub(crate) fn new(gate: Arc<Gate>, slot: Slot, drain_signal: DrainSignal) -> Self {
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

    /// Counts the response's status towards the pool's error rate.
    pub fn answered(&self, status: StatusCode) {
        if !self.slot().ticket.options.passive {
            self.gate.answered(status.is_server_error());
        }
    }

    /// Sets aside the instance, which could not be reached, and waits for another slot.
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

impl DrainSignal {
    /// Ready once the request is to end.
    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let (is_signalled, waker) = &*self.0;
        waker.register(cx.waker());
        if is_signalled.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(crate) fn signal(&self) {
        let (is_signalled, waker) = &*self.0;
        is_signalled.store(true, Ordering::Release);
        waker.wake();
    }
}
