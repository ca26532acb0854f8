//! The back end that runs Revisions as Deployments.

mod certificates;
mod election;
mod errors;
mod events;
mod members;
mod mirror;
mod objects;
mod peers;
mod rival;
mod settings;
mod start;
mod upkeep;
mod webhook;
mod workloads;
mod writer;

pub use start::{Config, Running, StartError, start};
