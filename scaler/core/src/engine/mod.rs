//! The machinery that reconcilers run on. It imports none of them.
//!
//! The store caches observed objects, and a reconciler reads it through a view. The view records those reads, so that
//! the work queue can run the reconciler again when one of them changes. The expectations hold back a write until the
//! previous write to the same object has been observed.

mod expectations;
mod index;
mod plugin_cache;
mod reconciler;
mod store;
mod view;
mod work_queue;

pub(crate) use self::expectations::Expectations;
pub(crate) use self::index::Index;
pub(crate) use self::reconciler::{Reconciler, Task};
pub(crate) use self::store::{Store, Stored};
pub(crate) use self::view::{Dependency, View};
pub(crate) use self::work_queue::WorkQueue;
