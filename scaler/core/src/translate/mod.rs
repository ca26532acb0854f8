//! Translates the stored objects into the configuration of this scaler's own gateway. Every scaler does this, so
//! routing never waits for a leader.

mod acme;
mod domain_mappings;
mod ingress_and_gateway_api;
mod knative_routes;
mod pages;
mod pools;
mod services;
mod translator;

pub(crate) use self::domain_mappings::mapping_refusal;
pub(crate) use self::services::{is_served, service_refusal};
pub(crate) use self::translator::Translator;
