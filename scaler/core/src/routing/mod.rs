//! What every kind of route has in common: access rules, plugins, certificates, host claims and the limit on its size.

pub(crate) mod access;
pub(crate) mod acme;
pub(crate) mod blocked;
pub(crate) mod builtin;
pub(crate) mod claims;
pub(crate) mod endpoints;
pub(crate) mod external_name;
pub(crate) mod nginx_access;
pub(crate) mod plugins;
pub(crate) mod size_limit;
pub(crate) mod target_ports;
pub(crate) mod tcp;
