//! The back end that runs Revisions as Deployments.

pub mod certificates;
mod errors;
mod upkeep;
pub mod webhook;
pub mod workloads;
