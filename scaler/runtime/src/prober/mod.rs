//! Network health checks, made from a Kubernetes probe and run against one instance.
//!
//! A check always connects to the instance itself. A probe's `host` is ignored.

mod check;
mod eager;
mod exchange;
#[cfg(test)]
mod tests;

pub use check::{Check, Ports, Timing, Unsupported, readiness_defaults};
pub use eager::{ProbeInterval, until_ready};
pub use exchange::Failure;
pub(crate) use exchange::send_get;

#[allow(deprecated)]
pub use crate::deprecated::Pace;
