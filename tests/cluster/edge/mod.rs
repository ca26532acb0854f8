//! Tidegate as the cluster's ingress.

mod acme;
mod backends;
mod bare_metal;
mod clients;
mod events;
pub mod gateway_api;
mod ingress;
mod scale_target;
