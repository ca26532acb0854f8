//! Shares a rule's requests between its pools, and keeps related requests on one instance.
//!
//! The scaler compiles tag hosts and the tag header into ordinary rules, so a tag needs no more
//! here than a [`Split`] with one target.

mod split;
mod sticky;

pub use split::Split;
pub use sticky::Sticky;
