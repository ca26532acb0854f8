//! What every kind of route has in common: access rules, plugins, certificates, host claims and the limit on its size.

pub(crate) mod access;
pub(crate) mod blocked;
pub(crate) mod claims;
pub(crate) mod plugins;
pub(crate) mod size_limit;
