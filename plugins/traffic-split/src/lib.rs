//! Shares a rule's requests between its pools by weight.
//!
//! The scaler compiles tag hosts and the tag header into ordinary rules, so a tag needs no more
//! here than a [`Split`] with one target.

mod deprecated;
mod split;
mod sticky;

pub use deprecated::*;
pub use split::Split;
pub use sticky::VisitorSplit;
