//! The engine's behaviour in a simulated cluster: scenarios, random runs, and sabotage.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod busy;
mod capacity;
mod children;
mod conditions;
mod dependencies;
mod domains;
mod dozing;
mod draining;
mod gateways;
mod outages;
mod reserve;
mod retention;
mod rollouts;
mod routing;
mod sabotage;
mod scaling;
mod seeds;
mod starting;
mod stopping;
mod test_cluster;
