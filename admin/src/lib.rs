//! The admin port: `/metrics` from Prometheus's default registry, `/healthz` and `/readyz`.

mod routes;
mod server;

pub use server::{Admin, Error};
