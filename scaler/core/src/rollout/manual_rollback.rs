//! Carries out the annotation that `tidegate rollback` sets.

use tidegate_api::Rollback;

use super::context::RolloutContext;
use super::state::{Rejection, RolloutState};
use crate::apps::revisions::generation;

/// Rejects the Revisions that the Service's annotation rolls back, where `ready` is the latest ready one. Returns the
/// Revision that serves in their place, unless there is no annotation or a later deploy has superseded it.
pub(super) fn apply(context: &RolloutContext, state: &mut RolloutState, ready: &str) -> Option<String> {
    state.rejected.retain(|rejection| !rejection.by_hand);
    let Rollback { from, to, .. } = Rollback::from_meta(&context.service()?.metadata)?;
    let generation_of = |name: &str| {
        let revision = context.revision(name).filter(|_| context.owns(name))?;
        generation(revision)
    };
    let last_rolled_back = generation_of(&from).filter(|_| generation_of(&to).is_some())?;
    let is_covered = |name: &&str| generation_of(name).is_some_and(|number| number <= last_rolled_back);
    if !is_covered(&ready) {
        return None;
    }
    for name in [Some(ready), context.latest_created()].into_iter().flatten().filter(is_covered) {
        state.rejected.retain(|rejection| rejection.revision != name);
        if name != to {
            let why = "was rolled back by hand".into();
            state.rejected.push(Rejection {
                revision: name.into(),
                fallback: to.clone(),
                why,
                by_hand: true,
            });
        }
    }
    Some(to)
}
