//! What both back ends share around the core: the loop that runs it, its links, and the prober.

mod app_metrics;
mod clock;
mod cold_starts;
mod link;
mod metrics;
pub mod prober;
mod runner;

pub use clock::Clock;
pub use link::{Link, LinkError};
pub use runner::{Backend, Config, Observer, Scaler};
