//! The [`Engine`] that drivers run. It is the only module that knows every reconciler.

mod claim_release;
mod config;
mod engine;
mod events;
mod leader;
mod queries;
#[cfg(test)]
mod tests;
mod warnings;

pub use self::config::Config;
pub use self::engine::{Engine, Output};
