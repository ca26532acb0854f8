//! What every app is doing and why, and which routes are served, for the commands and the dashboard.
//!
//! An overview is computed on request, and no decision depends on it.

mod address;
mod describe;
mod faults;
mod last_day;
mod revision;
mod routes;
mod sleep;
mod sources;
#[cfg(test)]
mod tests;
mod traffic;
mod types;

pub(crate) use self::describe::{LeaderData, apps};
pub use self::last_day::DayHistory;
pub(crate) use self::routes::{RouteData, inspection, routes};
pub use self::routes::{RouteQuery, Routes, ServedHost, ServedRoute, Verdict};
pub use self::sources::ROUTE_KINDS;
pub(crate) use self::traffic::RecentRequests;
pub use self::types::{App, AppKind, AppRevision, LastDay, Leader, Overview, Query, Reason, State};
pub use crate::revision::{ColdStart, Ending, Endings, Lap};
pub use crate::text::{mebibytes, pluralize, span};
