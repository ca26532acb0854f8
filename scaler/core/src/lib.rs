//! Every decision that the scaler makes, with no I/O and no clock.
//!
//! A driver hands the [`Engine`] what it observes, calls [`Engine::step`] with the time, and carries out the
//! [`Output`]. Kubernetes, local processes and the simulator are three such drivers.
//!
//! Modules are layered, and import only from the layers below them. From the top:
//!
//! - `manager`, `preview`: the [`Engine`] itself, which connects every reconciler to the work queue, and a dry run.
//! - `translate`, `overview`, `indexer`: the gateway's configuration, what operators see, and the store's indexes.
//! - `plugins`: the Plugin resource, and the final form of every route's filters.
//! - `ingress`, `gateway_api`, `existing`, `backends`, `knative`: the APIs that Tidegate serves.
//! - `revision`, `rollout`, `capacity`, `autoscaler`, `replicas`: how many instances run, and which gateway may use them.
//! - `routing`, `apps`: the checks and lookups that several of the above share.
//! - `engine`: the store, the view, the work queue and the expectations.
//! - `object`, `model`, and small helpers: plain types and functions.

mod apps;
mod autoscaler;
mod backends;
mod backoff;
mod capacity;
mod deprecated;
mod engine;
mod existing;
mod gateway_api;
mod indexer;
mod ingress;
mod knative;
mod manager;
mod model;
mod object;
pub mod overview;
mod plugins;
pub mod preview;
mod recent_counts;
mod replicas;
mod revision;
mod rollout;
mod routing;
mod text;
mod time;
mod translate;

#[expect(deprecated, reason = "the old names stay public")]
pub use deprecated::{Bulletin, Directive, Foreign, Notice};
pub use manager::{Config, Engine, Output};
pub use model::{
    Action, BusyAnswer, BusyRequest, CertificateDemand, Doze, Event, ExistingWorkload, Fault, FaultKind,
    GatewayId, Instance, Message, Observation, Obstacle, Paging, PeerReport, Phase, Scale, Size, SlotGrant,
    Tier, Workload, Write, WriteError, WriteId, deletion_cost,
};
pub use replicas::QuorumChange;

/// The same cases on every run, so that a failure is never a matter of luck.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
