//! End-to-end tests: the real binary, real sockets and real processes.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod canaries;
mod capacity;
mod dependencies;
mod edge;
mod exhaustion;
mod gateway;
mod harness;
mod migrate;
mod off_hours;
mod plugins;
mod probes;
mod processes;
mod reload;
mod reserve;
mod revisions;
mod rollback;
mod rollouts;
mod run_command;
mod scaling;
mod sign_in;
mod sleep;
mod state;
mod status;
mod tcp;
