//! Client connections, from accepting them to draining them. It knows no routes: each request goes to the pipeline,
//! and each connection that is forwarded as TCP to the TCP proxy.
//!
//! Pingora's own server is not used: it takes over the process's signals, sleeps out its whole grace period, and
//! carries on without a port that it could not open.

mod accept;
mod certificates;
mod client_hello;
mod close;
mod connection;
mod connection_limit;
mod dynamic_listeners;
mod handshake;
mod http1;
mod http2;
mod in_flight;
mod server;
mod state;
mod tls;
mod tls_config;
mod worker;

pub(crate) use self::accept::ListeningSocket;
pub(crate) use self::certificates::Certificates;
pub(crate) use self::dynamic_listeners::BindAddresses;
pub(crate) use self::server::Server;
pub(crate) use self::state::ListenerState;
