//! The condition types that Gateway API's objects share.

use crate::object::conditions::Verdict;

pub(super) const ACCEPTED: &str = "Accepted";
pub(super) const PROGRAMMED: &str = "Programmed";
pub(super) const RESOLVED_REFS: &str = "ResolvedRefs";

pub(super) fn verdict(outcome: &Result<(), Verdict>) -> Verdict {
    outcome.clone().err().unwrap_or_else(Verdict::ok)
}
