//! Why a request gets no permit.

use std::time::Duration;

use tidegate_plugin::Refusal;
use tokio::sync::oneshot;

/// Why a request got no permit.
#[derive(Debug)]
pub enum Denial {
    /// The client gets this refusal.
    Refused(Refusal),
    /// The pool is gone, or no rule leads to it any more, so the request should be routed again.
    Moved(Transfer),
}

/// The arrival time of a request that is routed again, for its next gate.
///
/// The request that was behind it waits until this has been used or dropped, so that a queue moves in order.
#[derive(Debug)]
pub struct Transfer {
    pub(crate) arrived: Duration,
    pub(crate) _turn: Option<oneshot::Sender<()>>,
}
