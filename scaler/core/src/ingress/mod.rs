//! Ingresses, with ingress-nginx's annotations. Every scaler compiles them into routes for its own gateway, and the
//! leader runs the same code to claim their hosts and to warn their owners.

mod canary;
mod class;
mod hosts;
mod index;
mod rules;
mod spec;
mod status;

pub(crate) use self::class::{any, is_ours};
pub(crate) use self::hosts::compile;
pub(crate) use self::index::indexes;
pub(crate) use self::status::reconcile;
