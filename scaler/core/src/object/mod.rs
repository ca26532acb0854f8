//! Helpers for the parts that Kubernetes objects have in common. None of them reads the store.

pub(crate) mod conditions;
pub(crate) mod kube_service;
pub(crate) mod metadata;
