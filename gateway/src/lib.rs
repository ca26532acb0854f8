//! The gateway: it matches requests to rules, runs their plugins, waits for a slot and forwards.
//!
//! [`Gateway`] serves from worker threads of its own. It knows only what a scaler tells it through
//! [`Gateway::sync_with_scaler`], and goes on serving from that while the scaler is away.
//!
//! Imports run one way: `inspect`, `listener`, `pipeline` or `tcp`, `router`, `upstream`, `http`. To follow a request, start in
//! `pipeline/serve.rs`, and for a TCP connection in `tcp/proxy.rs`.

mod control_client;
mod control_plane;
mod deprecated;
mod file_limits;
mod gateway;
mod handshake_signature;
mod host;
mod http;
mod inspect;
mod listener;
mod pipeline;
mod router;
mod tcp;
mod telemetry;
mod upstream;

pub use control_client::ScalerError;
pub use deprecated::*;
pub use gateway::{Config, Error, Gateway};
