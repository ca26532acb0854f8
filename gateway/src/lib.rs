//! The gateway: it matches requests to rules, runs their plugins, waits for a slot and forwards.
//!
//! [`Gateway`] serves from worker threads of its own. It knows only what a scaler tells it through
//! [`Gateway::follow`], and goes on serving from that while the scaler is away.

mod backend;
mod certificates;
mod directory;
mod follow;
mod gateway;
mod metrics;
mod plugins;
mod proxy;
mod server;
mod shared;
mod table;
mod traces;

pub use follow::FollowError;
pub use gateway::{Config, Error, Gateway};
