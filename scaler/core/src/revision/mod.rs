//! The reconciler of Revisions: how many instances each should have, how to reach that number without losing a
//! request, and what its status says. Start with `reconciler.rs`.

mod activity;
mod busy;
mod claim;
mod cold_start;
mod context;
mod desired_replicas;
mod doze;
mod health;
mod history;
mod recent_traffic;
mod reconciler;
mod replica_conflict;
mod reserve;
mod resize;
mod status;
mod template_check;

pub(crate) use self::activity::Activity;
pub use self::cold_start::{ColdStart, Ending, Endings, Lap};
pub(crate) use self::context::RevisionContext;
pub(crate) use self::doze::{DOZE_READY, DOZING, paged_out};
#[cfg(test)]
pub(crate) use self::recent_traffic::RecentTraffic;
pub(crate) use self::reconciler::reconcile;
pub(crate) use self::replica_conflict::SCALE_CONTESTED;
pub(crate) use self::reserve::RESERVE_READY;
pub(crate) use self::status::{BACK_OFF, WAITING_FOR_CAPACITY};
