//! Tests on a real cluster. `tests/cluster/run` prepares one and runs them; plain `cargo test` does not.

#![cfg(test)]

mod harness;
mod install;
mod webhook;
mod workloads;
