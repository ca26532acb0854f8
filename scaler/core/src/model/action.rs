//! The writes that the core asks a back end to make.

use jiff::Timestamp;
use tidegate_api::{Key, Object};
use tidegate_proto::EndpointId;

use super::doze::Doze;
use super::workload::Tier;

/// An action that the back end must answer with an [`Outcome`](crate::Observation::Outcome).
#[derive(Clone, Debug)]
pub struct Write {
    /// Identifies the write in its outcome.
    pub id: WriteId,
    /// What to do.
    pub action: Action,
}

/// Identifies a write.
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
    /// Set a Revision's replica count. When it falls, instances must be removed in a ReplicaSet's order: first those
    /// that are not ready, then the marked ones by their [`deletion_cost`], then the newest.
    Scale {
        /// The Revision.
        revision: Key,
        /// Whether this is the count of its full-size or of its reserved instances.
        tier: Tier,
        /// The new count.
        replicas: u32,
        /// The precondition: the [`Scale::version`](crate::Scale) that the decision was based on.
        version: String,
    },
    /// Set or clear an instance's drain mark. Gateways send no new requests to a marked instance.
    Mark {
        /// Its Revision.
        revision: Key,
        /// The instance's tier.
        tier: Tier,
        /// The instance.
        instance: EndpointId,
        /// What the back end calls it.
        name: String,
        /// The new mark, or `None` to clear it. A mark is the time at which its drain began, and identifies that
        /// drain.
        draining: Option<Timestamp>,
        /// The instance's current mark. A back end whose writes can be delayed makes this a precondition.
        replaces: Option<Timestamp>,
        /// The workload's [`Scale::version`](crate::Scale), which matters when a mark is cleared.
        ///
        /// A write that lowers the count may still be in flight, and would remove the instance after it was put back
        /// to work. So the back end first bumps this version by compare-and-swap, which makes such a write fail. It
        /// then clears the mark, unless the mark has changed meanwhile.
        version: String,
    },
    /// Change the [`Scale::version`](crate::Scale) of a Revision's full-size instances by compare-and-swap, so that any
    /// write of the count that is still in flight fails.
    Fence {
        /// The Revision.
        revision: Key,
        /// The precondition.
        version: String,
    },
    /// Make a full-size instance doze, or wake it: store the mark, and resize the instance in place to match.
    ///
    /// A resize that is refused does not fail the write. It shows as the instance's [`Size::obstacle`](crate::Size).
    Doze {
        /// Its Revision.
        revision: Key,
        /// The instance.
        instance: EndpointId,
        /// What the back end calls it.
        name: String,
        /// The new mark, or `None` to wake it.
        doze: Option<Doze>,
    },
}

impl Action {
    /// The write that turns `stored` into `wanted`, unless they are the same.
    pub(crate) fn to_store<T: PartialEq + Into<Object>>(stored: Option<&T>, wanted: T) -> Option<Self> {
        match stored {
            None => Some(Self::Create(wanted.into())),
            Some(stored) => (*stored != wanted).then(|| Self::Update(wanted.into())),
        }
    }

    /// Whether a request may be waiting for this write, in which case it should go ahead of others.
    pub fn is_urgent(&self) -> bool {
        matches!(
            self,
            Self::Scale { .. }
                | Self::Fence { .. }
                | Self::Mark { draining: None, .. }
                | Self::Doze { doze: None, .. }
        )
    }
}

/// The `pod-deletion-cost` for a drain mark. A ReplicaSet removes the pod with the lowest cost first.
///
/// The write of a mark can land late, after its drain was cancelled and another pod was drained instead. If all marks
/// cost the same, the ReplicaSet could then remove the undrained pod. The cost therefore falls by one each second, so
/// the newer mark always wins.
pub fn deletion_cost(mark: Timestamp) -> i32 {
    // Seconds since 2020 fit into an `i32` until 2088.
    const EPOCH: i64 = 1_577_836_800;
    (EPOCH - mark.as_second()).clamp(i32::MIN.into(), -1) as i32
}
