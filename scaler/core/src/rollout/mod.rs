//! Gradual rollouts, which move traffic to a Configuration's latest Revision no faster than it can serve it.
//!
//! The Route's reconciler calls [`advance()`] and stores the result in the Route's status. Each Revision's reconciler
//! derives its replica bounds from that status, so traffic and replica counts change in one write.

mod advance;
mod begin;
mod bounds;
mod budget;
mod context;
mod explain;
mod manual_rollback;
mod metrics;
mod responses;
mod rollback;
mod shift;
mod state;

pub(crate) use self::advance::{Latest, Progress, advance};
pub(crate) use self::bounds::ReplicaBounds;
pub(crate) use self::explain::{explain, explain_rollback};
pub(crate) use self::metrics::RevisionMetrics;
pub(crate) use self::responses::{ResponseCounts, ResponseWindow};
pub(crate) use self::state::RolloutStates;
