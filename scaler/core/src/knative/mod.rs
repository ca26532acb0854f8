//! Knative Serving's Services, Configurations, Routes and DomainMappings. Revisions are scaled by the `revision`
//! module.

pub(crate) mod aliases;
pub(crate) mod certificates;
pub(crate) mod configuration;
pub(crate) mod domain_mapping;
pub(crate) mod hosts;
mod ingress_conditions;
pub(crate) mod retention;
pub(crate) mod route;
pub(crate) mod route_rules;
pub(crate) mod service;
pub(crate) mod stop_status;
mod traffic;
