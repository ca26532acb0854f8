//! The back end that runs Revisions as Deployments.

mod errors;
pub mod workloads;
