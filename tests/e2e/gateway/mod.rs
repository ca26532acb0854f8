//! The gateway: through `tidegate run`, and through `tidegate gateway` where a test needs to play the scaler or the app.

mod browser;
mod control;
mod duplex;
mod flow_control;
mod framing;
mod holding;
mod http1;
pub mod kit;
mod local_replies;
mod multiplexing;
mod plugins;
mod protocols;
mod released_connections;
mod retries;
mod shutdown;
mod splitting;
mod streams;
mod targets;
mod telemetry;
mod timeouts;
mod upgrades;
mod workers;
