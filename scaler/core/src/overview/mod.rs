//! What every app is doing and why, for `tidegate status`, `tidegate why` and the dashboard.
//!
//! An overview is computed on request, and no decision depends on it.

mod address;
mod describe;
mod revision;
mod sleep;
#[cfg(test)]
mod tests;
mod types;

pub(crate) use self::describe::{LeaderData, apps};
pub use self::types::{App, AppKind, AppRevision, Leader, Overview, Query, Reason, State};
pub use crate::revision::{ColdStart, Ending, Endings, Lap};
pub use crate::text::{mebibytes, span};
