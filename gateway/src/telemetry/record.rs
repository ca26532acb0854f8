//! What is known about a request once it has ended.

use std::time::Duration;

use tidegate_plugin::{Origin, Outcome};

use crate::http::codec::ReceivedRequest;

pub(crate) struct RequestRecord<'a> {
    pub(crate) request: &'a ReceivedRequest,
    /// As the client sent it. It lacks the query, which often holds secrets.
    pub(crate) path: &'a str,
    pub(crate) id: &'a str,
    pub(crate) origin: &'a Origin,
    pub(crate) outcome: &'a Outcome,
    /// How long it waited for a slot, if it did.
    pub(crate) held_for: Option<Duration>,
    /// How long after its arrival it was sent to an instance, if it was.
    pub(crate) forwarded_after: Option<Duration>,
}
