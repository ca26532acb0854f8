//! The gateway: it matches requests to rules, runs their plugins, waits for a slot and forwards.
//!
//! [`Gateway`] serves from worker threads of its own. It knows only what a scaler tells it through
//! [`Gateway::follow`], and goes on serving from that while the scaler is away.

mod control_client;
mod file_limits;
mod gateway;
mod host;
mod http;
mod listener;
mod pipeline;
mod router;
mod telemetry;
mod upstream;

pub use control_client::FollowError;
pub use gateway::{Config, Error, Gateway};
