//! What the leader knows of Tidegate's own pods, and how it divides each instance's `containerConcurrency` among
//! their gateways.
//!
//! A *slot* is the right to run one request at a time on one instance.

mod allocation;
mod gateways;
mod ledger;
mod quorum;

pub(crate) use self::gateways::{Demand, GatewayReplicas, REPORT_AGE, SILENT_AFTER, Sample, Unlisted};
pub(crate) use self::ledger::Ledger;
pub use self::quorum::QuorumChange;
pub(crate) use self::quorum::{Interim, Quorum};
