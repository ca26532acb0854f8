//! Ingresses, with ingress-nginx's annotations. Every scaler compiles them into routes for its own gateway, and the
//! leader runs the same code to claim their hosts and to warn their owners.

mod backend;
pub(crate) mod canary;
mod certificates;
mod class;
mod filters;
mod host_policy;
mod hosts;
mod index;
mod rules;
mod snippets;
mod spec;
mod status;

pub(crate) use self::certificates::acme_hosts;
pub(crate) use self::class::{any, is_ours};
pub(crate) use self::hosts::compile;
pub(crate) use self::index::indexes;
pub(crate) use self::spec::hosts;
pub(crate) use self::status::reconcile;
