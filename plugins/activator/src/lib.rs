//! Holds requests until an instance has a slot for them, and counts the load.
//!
//! [`Queue`] makes every decision for one pool. It does no I/O and is handed the time, so a
//! simulator can run it. A [`Gate`] puts a queue behind a lock of its own and lets requests await
//! it; the [`Activator`] holds the little that all gates share.

mod activator;
mod admission;
mod caller_sampler;
mod deprecated;
#[cfg(test)]
mod fixtures;
mod gate;
mod permit;
mod queue;

pub use activator::Activator;
pub use deprecated::*;
pub use gate::Gate;
pub use permit::{Denial, DrainSignal, Permit, Transfer};
pub use queue::{AdmitOptions, Arrival, Moment, Queue, Slot, Ticket};
