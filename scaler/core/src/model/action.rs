//! What the core asks of a back end.

use jiff::Timestamp;
use tidegate_api::{Key, Object};
use tidegate_proto::EndpointId;

use super::workload::Tier;

/// An action that the back end must answer with an [`Outcome`](crate::Observation::Outcome).
#[derive(Clone, Debug)]
pub struct Write {
    /// Names it in the answer.
    pub id: WriteId,
    /// What to do.
    pub action: Action,
}

/// Tells one write from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriteId(pub(crate) u64);

/// A change to make. An object's `resourceVersion` is the precondition for writing it.
#[derive(Clone, Debug)]
pub enum Action {
    /// Create an object, without its status.
    Create(Object),
    /// Replace an object's metadata and spec.
    Update(Object),
    /// Replace an object's status.
    UpdateStatus(Object),
    /// Delete an object, and with it whatever it owns.
    Delete(Object),
    /// Set the number of a Revision's instances. When it falls, instances go in a ReplicaSet's
    /// order: those that are not ready, then the marked by their [`deletion_cost`], then the newest.
    Scale {
        /// The Revision.
        revision: Key,
        /// Which of its two counts.
        tier: Tier,
        /// The new count.
        replicas: u32,
        /// The [`Scale::version`](crate::Scale) that this was decided on.
        version: String,
    },
    /// Set or clear an instance's drain mark.
    Mark {
        /// Its Revision.
        revision: Key,
        /// The count that it belongs to.
        tier: Tier,
        /// The instance.
        instance: EndpointId,
        /// What the back end calls it.
        name: String,
        /// When the drain began, which also tells it from earlier drains of the same instance.
        draining: Option<Timestamp>,
        /// The mark that it has now. A back end whose writes can land late makes this a precondition.
        replaces: Option<Timestamp>,
        /// As for `Scale`. Clearing a mark first moves this version on, by compare-and-swap, so that
        /// the count neither has been lowered nor still can be by a write that is late. It then
        /// clears only the mark that was there before that.
        version: String,
    },
}

impl Action {
    /// Whether a request may be waiting for it, so that it goes ahead of other writes.
    pub fn is_urgent(&self) -> bool {
        matches!(self, Self::Scale { .. } | Self::Mark { draining: None, .. })
    }
}

/// Instances with the lowest cost go first. It falls by one each second, so a mark that lands after its
/// drain was given up cannot put its instance ahead of one that was drained since.
pub fn deletion_cost(mark: Timestamp) -> i32 {
    // Counted from 2020, it fits until 2088.
    const EPOCH: i64 = 1_577_836_800;
    (EPOCH - mark.as_second()).clamp(i32::MIN.into(), -1) as i32
}
