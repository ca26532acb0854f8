//! The admin port: `/metrics` from Prometheus's default registry, `/healthz` and `/readyz`; and, where a
//! handler is given, the dashboard and commands under `/control/`.

mod access;
mod control;
mod dashboard;
mod deprecated;
mod response;
mod routes;
mod server;

pub use control::ControlResponse;
#[expect(deprecated, reason = "re-exports the deprecated names")]
pub use deprecated::Outcome;
pub use server::{Admin, Error};
