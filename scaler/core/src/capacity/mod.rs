//! Capacity groups: apps that take turns at a number of units, such as GPUs.
//!
//! Each member's reconciler states a [`Claim`], and gets an [`Allowance`] that caps its replica count. The group's own
//! task turns the one into the other in two steps. `allocation.rs` decides whose turn it is, and `groups.rs` lets a
//! count rise only once the units are really free.

mod allocation;
mod claim;
mod explain;
mod groups;
#[cfg(test)]
mod tests;

pub(crate) use self::claim::{Allowance, Claim, QUIET_AFTER};
pub(crate) use self::groups::CapacityGroups;
