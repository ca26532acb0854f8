//! The condition types that Gateway API's objects share.

use crate::object::conditions::ConditionState;

pub(super) const ACCEPTED: &str = "Accepted";
pub(super) const PROGRAMMED: &str = "Programmed";
pub(super) const RESOLVED_REFS: &str = "ResolvedRefs";

/// The condition for the result of a check: True if it passed, and otherwise its error.
pub(super) fn into_state(outcome: &Result<(), ConditionState>) -> ConditionState {
    outcome.clone().err().unwrap_or_else(ConditionState::ok)
}
