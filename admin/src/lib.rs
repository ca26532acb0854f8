//! The admin port: `/metrics` from Prometheus's default registry, `/healthz` and `/readyz`; and, where a
//! handler is given, the dashboard and commands under `/control/`.

mod control;
mod dashboard;
mod routes;
mod server;

pub use control::Outcome;
pub use server::{Admin, Error};
