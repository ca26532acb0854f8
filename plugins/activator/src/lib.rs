//! Holds requests until an instance has a slot for them, and counts the load.
//!
//! [`Queue`] makes every decision for one pool. It does no I/O and is handed the time, so a
//! simulator can run it. A [`Gate`] puts a queue behind a lock of its own and lets requests await
//! it, or bypass it while the pool has no limit; the [`Activator`] holds what all gates share.

mod activator;
mod admission;
mod caller_sampler;
mod denial;
mod deprecated;
mod drain_signal;
#[cfg(test)]
mod fixtures;
mod gate;
mod queue;

pub use activator::Activator;
pub use denial::{Denial, Transfer};
pub use deprecated::*;
pub use drain_signal::DrainSignal;
pub use gate::{Gate, Permit};
pub use queue::{AdmitOptions, Arrival, Moment, Queue, Slot, Ticket};
