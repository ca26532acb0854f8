//! Why a request gets no permit.

use std::time::Duration;

use tidegate_plugin::Refusal;
use tokio::sync::oneshot;

/// Why a request got no permit.
#[derive(Debug)]
pub enum Denial {
    /// It is to be answered so.
    Refused(Refusal),
    /// The pool is gone, or no rule leads to it any more, so the request should be routed again.
    Moved(Transfer),
}

/// A moved request's standing, to be shown at its next gate. The request that was behind it waits
/// until then, or until this is dropped, so a queue moves in order.
#[derive(Debug)]
pub struct Transfer {
    pub(crate) arrived: Duration,
    pub(crate) _turn: Option<oneshot::Sender<()>>,
}
