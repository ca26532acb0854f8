//! Tests on a real cluster. `tests/cluster/run` prepares one and runs them; plain `cargo test` does not.

#![cfg(test)]

mod autoscalers;
mod capacity;
mod chart;
mod dependencies;
mod edge;
mod gateways;
mod harness;
mod install;
mod migrate;
mod node;
mod off_hours;
mod platforms;
mod plugins;
mod releases;
mod reserve;
mod rollouts;
mod settings;
mod sleep;
mod status;
mod takeover;
mod tcp;
mod webhook;
mod workloads;
