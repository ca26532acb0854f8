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
mod listeners;
pub(crate) mod matching;
mod reference_grants;
pub(crate) mod route;
mod rules;
mod service_annotations;
#[cfg(test)]
mod tests;
