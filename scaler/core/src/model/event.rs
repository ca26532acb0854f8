//! Messages for an object's owner.

use tidegate_api::Object;

/// Something that the object's owner should hear of: a Kubernetes Event, or a log line.
#[derive(Clone, Debug)]
pub struct Event {
    /// What it is about.
    pub about: Object,
    /// Whether something is wrong.
    pub warning: bool,
    /// One word.
    pub reason: String,
    /// A sentence.
    pub message: String,
}

impl Event {
    /// The reason given when the back end removes another instance than the one that was drained.
    pub const WRONG_VICTIM: &str = "WrongVictim";

    pub(crate) fn warning(about: impl Into<Object>, reason: &str, message: impl Into<String>) -> Self {
        Self { about: about.into(), warning: true, reason: reason.into(), message: message.into() }
    }
}
