//! Shares a rule's requests between its pools, and marks those that go to a tag.
//!
//! The scaler compiles tag hosts and the tag header into ordinary rules, so a tag needs no more
//! here than a [`Split`] with one target and the rule's [`HeaderEdits`].

mod headers;
mod split;

pub use headers::HeaderEdits;
pub use split::Split;
