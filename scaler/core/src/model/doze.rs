//! What the core and a back end tell each other about dozing instances.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The mark of a dozing instance, which says how far it is to shrink. Back ends store it with the instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Doze {
    /// When it began to doze. This identifies the doze.
    pub since: Timestamp,
    /// Set if its requests must not change at all.
    #[serde(default)]
    pub keeps_requests: bool,
    /// The memory that it is to request, in bytes. `None` is its full size.
    pub memory_request: Option<u64>,
}

/// How an instance's resource requests compare with those that it was made with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Size {
    /// The CPU that it has given back to its node, in thousandths of a core.
    pub freed_millicores: u64,
    /// The same for memory, in bytes.
    pub freed_bytes: u64,
    /// The last [`Action::Doze`](crate::Action) has been carried out only in part, and should be repeated.
    pub is_unfinished: bool,
    /// Why it cannot shrink while it dozes, or cannot grow back while it is awake.
    pub obstacle: Option<Obstacle>,
    /// It mounts a persistent volume, which a second instance may not be allowed to write.
    pub has_volume_claim: bool,
}

/// Why a dozing instance frees less than it should, or cannot grow back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Obstacle {
    /// The condition's reason, such as `Deferred`.
    pub reason: String,
    /// The condition's message: the cause and, where known, the fix.
    pub message: String,
}

/// What is known of a dozing instance's memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Paging {
    /// No agent answers on its node, so nothing pages it out.
    NoAgent,
    /// It cannot be paged out.
    Impossible(Obstacle),
    /// It has been paged out.
    PagedOut {
        /// The [`Doze::since`] that the figures belong to.
        since: Timestamp,
        /// The bytes that it still has in memory.
        resident: u64,
        /// How many fewer that is than before.
        freed: u64,
    },
}

impl Doze {
    /// The mark of an instance that has just begun to doze.
    pub fn new(since: Timestamp) -> Self {
        Self { since, keeps_requests: false, memory_request: None }
    }
}

impl Obstacle {
    /// An obstacle with this reason and message.
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}
