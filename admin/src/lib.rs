//! The admin port: `/metrics` from Prometheus's default registry, `/healthz` and `/readyz`; and, where a
//! handler is given, commands under `/control/`.

mod control;
mod routes;
mod server;

pub use control::Outcome;
pub use server::{Admin, Error};
