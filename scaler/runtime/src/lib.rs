//! The scaler's runtime, which both back ends share: the loop that drives the engine, the connections to the gateway
//! and to other scalers, and the prober.

mod app_metrics;
mod backoff;
mod busy;
mod clock;
mod cold_starts;
mod connections;
mod deprecated;
mod input;
mod inspections;
mod keyed_tasks;
mod metrics;
pub mod prober;
mod resolver;
mod runner;

pub use backoff::Backoff;
pub use clock::Clock;
pub use connections::{ConnectionError, ScalerHandle};
#[allow(deprecated)]
pub use deprecated::{Backend, Link, LinkError};
pub use keyed_tasks::KeyedTasks;
pub use runner::{BackendChannels, Config, Observer, Scaler};
