//! The Plugin resource: its status, its back ends, the default plugins, and the final form of every route's filters.
//!
//! The routes' own compilers only look Plugins up, through `routing::plugins`. All that needs a back end happens
//! here, after they have finished, because resolving a back end compiles its rule in turn.

mod chains;
pub(crate) mod defaults;
mod link;
mod order;
mod status;

pub(crate) use self::chains::complete;
pub(crate) use self::status::reconcile;
