//! The route table.

pub(crate) mod config_store;
pub(crate) mod live_config;
mod matcher;
pub(crate) mod plugins;
pub(crate) mod pool;
mod resources;
mod rule;
pub(crate) mod table;
