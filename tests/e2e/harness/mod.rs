//! Runs `tidegate run` in a temporary folder, and lets a test edit its files, send it requests and observe it.
//!
//! ```ignore
//! let tidegate = Tidegate::start(Service::new("shop").env("COLOUR", "red")).await;
//! tidegate.wait_ready("shop").await;
//! assert_eq!(tidegate.get("shop", "/").await.json()["env"]["COLOUR"], "red");
//! ```

#![allow(dead_code, unused_imports, reason = "each test binary uses only part of the harness")]

mod browser;
mod certificates;
mod client;
mod commands;
mod free_port;
mod load;
mod observe;
mod pebble;
mod program;
mod relay;
mod requests;
mod routes;
mod run;
mod service;
mod swap;
mod tcp;
mod wait;

pub use browser::Browser;
pub use certificates::{Authority, Certificate, provider};
pub use client::{Body, Reply, body, host, open, open_h2, open_on, request};
pub use free_port::free_port;
pub use load::Load;
pub use observe::{condition, is_alive};
pub use pebble::Pebble;
pub use program::{Port, Program};
pub use relay::Relay;
pub use routes::{
    Ingress, gateway_object, gateway_with, http_route, in_namespace, nginx, plugin, tcp_route, with_plugins,
};
pub use run::{Setup, Tidegate};
pub use service::{Service, documents, testapp};
pub use swap::{SwapFile, mebibytes_in};
pub use tcp::TcpSession;
pub use wait::{DEADLINE, eventually, soon};
