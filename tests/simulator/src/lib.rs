//! A seeded, deterministic cluster that runs the real scaler core and the real activator queue.
//!
//! A [`World`] is driven either by a scenario test or by a random script through [`Run`]. Either way, the invariants
//! are checked against the cluster's true state at every event. See `docs/internals/simulator.md`.

mod app;
mod checks;
mod clients;
mod cluster;
mod deprecated;
mod faults;
mod rng;
mod saboteur;
mod script;
mod tidegate;
mod timing;
mod world;

pub use app::App;
pub use checks::{Check, Stats, Violation};
pub use clients::{Call, Outcome, Request, RequestId};
pub use cluster::{Image, Pod, PodRecord, reserved};
#[expect(deprecated, reason = "the old names stay public")]
pub use deprecated::Tally;
pub use saboteur::Saboteur;
pub use script::Run;
pub use timing::{Timing, millis, secs};
pub use world::{Replica, World};
