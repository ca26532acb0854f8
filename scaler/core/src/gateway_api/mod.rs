//! Gateway API. Every scaler compiles its objects into routes for its own gateway, and the leader runs the same code
//! to write their status.

pub(crate) mod address;
mod attachment;
pub(crate) mod backend_tls;
pub(crate) mod class;
mod conditions;
pub(crate) mod faults;
mod filters;
pub(crate) mod gateway;
mod inheritance;
pub(crate) mod listener_set;
mod listener_status;
mod listeners;
mod local_service;
pub(crate) mod matching;
pub(crate) mod parent;
mod reference_grants;
pub(crate) mod route;
pub(crate) mod route_status;
mod rules;
mod service_annotations;
mod session_persistence;
mod static_addresses;
#[cfg(test)]
mod tests;
mod tls;
