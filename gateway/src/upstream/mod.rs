//! Connections to instances.

pub(crate) mod connect;
pub(crate) mod pool;
