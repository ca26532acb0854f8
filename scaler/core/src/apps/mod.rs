//! Read-only questions about an app that several reconcilers ask: which Service owns a Revision, whether it is
//! stopped, and which other apps it wakes with.
//!
//! An *app* is a Knative Service, or a Kubernetes Service whose workload Tidegate scales.

pub(crate) mod lookup;
pub(crate) mod manual_wake;
pub(crate) mod revisions;
pub(crate) mod schedule;
pub(crate) mod start_state;
pub(crate) mod wake_after;
pub(crate) mod wake_with;
