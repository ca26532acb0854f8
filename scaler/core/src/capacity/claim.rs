//! What a Revision tells its capacity group, and what it is told.

use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::Key;

/// Gateways report once a second, and a waiting page reloads as often. After this long, a silence means something.
pub(crate) const QUIET_AFTER: Duration = Duration::from_millis(1500);

/// One Revision's state, as far as its group needs it. Counts are of instances.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Claim {
    /// The Service that it belongs to.
    pub app: Key,
    /// The units of one instance.
    pub units: u32,
    /// How many it would have outside a group.
    pub wanted: u32,
    /// How many of those it waits in line for. It gets the others only if there is room.
    pub needed: u32,
    /// How many its `min-scale` protects.
    pub pinned: u32,
    /// How many cannot be removed at all, because they may be busy or another autoscaler sets the count.
    pub kept: u32,
    /// Requests are held for it.
    pub has_callers: bool,
    /// It is being verified, or a rollout is moving traffic to it.
    pub is_incoming: bool,
    /// Whether it is in use, and thus not idle.
    pub is_in_use: bool,
    /// Nothing leads to it, so no leader would start it.
    pub is_dormant: bool,
    pub ready_since: Option<Timestamp>,
    pub last_request: Option<Timestamp>,
    pub replicas: u32,
    /// The instances that hold units beyond that count: those that are about to be removed, are terminating or are reserved.
    pub leaving: u32,
    /// The version of its scale, once it has one.
    pub version: Option<String>,
}

/// What a group allows one Revision now.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Allowance {
    /// The highest count that it may ask for.
    pub ceiling: u32,
    /// Another member waits, so the busy check must say whether this one could go.
    pub is_contested: bool,
    /// A write that raises its count may be in flight, and must be made to fail.
    pub must_fence: bool,
    /// If it needs more than its ceiling, whole sentences that say who is in its way.
    pub waiting: Option<String>,
    /// The app to which its units go.
    pub displaced_by: Option<String>,
}
