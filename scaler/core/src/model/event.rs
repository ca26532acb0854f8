//! Messages for an object's owner.

use tidegate_api::Object;

/// A message for an object's owner. It becomes a Kubernetes Event or, without a cluster, a log line.
#[derive(Clone, Debug)]
pub struct Event {
    /// The object that it is about.
    pub about: Object,
    /// Whether something is wrong.
    pub warning: bool,
    /// The Event's reason, in CamelCase.
    pub reason: String,
    /// The Event's message.
    pub message: String,
}

impl Event {
    /// The reason given when the back end removes another instance than the one that was drained.
    pub const WRONG_VICTIM: &str = "WrongVictim";

    pub(crate) fn warning(about: impl Into<Object>, reason: &str, message: impl Into<String>) -> Self {
        Self { about: about.into(), warning: true, reason: reason.into(), message: message.into() }
    }
}
