//! The time as a queue is handed it.

use std::time::Duration;

/// The time on the gateway's clock, and until when its slots are valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// As in [`Report::clock`](tidegate_proto::Report). It never goes back.
    pub clock: Duration,
    /// As in the last [`Update`](tidegate_proto::Update).
    pub slots_until: Option<Duration>,
}
