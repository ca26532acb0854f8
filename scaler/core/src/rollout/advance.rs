//! Advances each of a Route's rollouts by one step: it starts, supersedes, rolls back or finishes them.

use std::collections::BTreeMap;

use tidegate_api::Route;

use super::context::RolloutContext;
use super::metrics::RevisionMetrics;
use super::state::RolloutState;
use super::state::{Rejection, RolloutStates};
use super::{begin, manual_rollback, rollback, shift};
use crate::engine::View;
use crate::object::conditions::ConditionState;

/// Where a Route's rollouts stand after one more step.
#[derive(Default)]
pub(crate) struct Progress {
    pub states: RolloutStates,
    /// Where each Configuration's traffic goes now, by the Configuration's name.
    pub latest: BTreeMap<String, Latest>,
    /// The `IngressReady` condition, while a rollout is still moving traffic.
    pub shifting: Option<ConditionState>,
    /// The `AllTrafficAssigned` condition, if the newest Revision was rolled back.
    pub rolled_back: Option<ConditionState>,
}

/// The Revisions that a `latestRevision` target resolves to at this point of a rollout.
pub(crate) struct Latest {
    /// The Revision for a target with 0%, which has no traffic to shift.
    pub revision: String,
    /// For any other target, each Revision's share in percent, oldest first.
    pub shares: Vec<(String, u32)>,
}

pub(crate) fn advance(view: &View, route: &Route, metrics: &dyn RevisionMetrics) -> Progress {
    let mut stored = RolloutStates::from_status(route).0;
    let mut progress = Progress::default();
    for name in route.spec.traffic.iter().filter_map(|target| target.configuration_name.as_ref()) {
        let Some(context) =
            RolloutContext::new(view, route, name).filter(|_| !progress.latest.contains_key(name))
        else {
            continue;
        };
        let Some(ready) = context.latest_ready() else { continue };
        let mut state = stored.remove(name).filter(|_| context.percent() > 0).unwrap_or_default();
        state.frozen = false;
        if context.percent() > 0 {
            advance_one(&context, &mut state, ready, metrics);
        }

        let revision = state.effective_revision(context.latest_decided(&state, ready)).to_owned();
        let shares =
            state.rollout.as_ref().map_or_else(|| vec![(revision.clone(), 100)], |rollout| rollout.shares());
        if let Some(rollout) = state.rollout.as_ref().filter(|rollout| rollout.is_shifting()) {
            let message = format!(
                "Revision {:?} has {}% of the traffic that is due to it.",
                rollout.to,
                rollout.share()
            );
            progress.shifting = Some(ConditionState::pending("RolloutInProgress", message));
        }
        if let Some(Rejection { revision, fallback, why, by_hand: false }) =
            context.latest_created().and_then(|name| state.rejection(name))
        {
            let message = format!(
                "Revision {revision:?} {why}, so {fallback:?} serves instead. Deploy again to retry."
            );
            progress.rolled_back = Some(ConditionState::failed("RolledBack", message));
        }
        progress.latest.insert(name.clone(), Latest { revision, shares });
        if state.rollout.is_some() || !state.rejected.is_empty() {
            progress.states.0.insert(name.clone(), state);
        }
    }
    progress
}

/// Advances the rollout of one Configuration, whose latest ready Revision is `ready`.
fn advance_one(
    context: &RolloutContext,
    state: &mut RolloutState,
    ready: &str,
    metrics: &dyn RevisionMetrics,
) {
    state.rejected.retain(|rejection| {
        rejection.revision == ready || Some(rejection.revision.as_str()) == context.latest_created()
    });
    let returned_to = manual_rollback::apply(context, state, ready);
    // With a surge budget, a rollout begins before the new Revision is ready, because old instances must first make
    // room.
    let starting = context.latest_created().filter(|name| {
        context.revision(name).is_some_and(|revision| context.policy(revision).surge.is_some())
            && context
                .view
                .workload(&context.sibling_key(name))
                .is_some_and(|workload| workload.scale.is_some())
    });
    let under_way =
        state.rollout.as_ref().filter(|rollout| rollout.budget.is_some()).map(|rollout| rollout.to.as_str());
    let waiting = under_way.filter(|_| context.latest_created() != Some(ready));
    let Some(new_revision) = context.revision(
        state.effective_revision(starting.or(waiting).unwrap_or(context.latest_decided(state, ready))),
    ) else {
        return;
    };

    if state.rollout.as_ref().is_none_or(|rollout| Some(&rollout.to) != new_revision.metadata.name.as_ref()) {
        state.rollout = begin::new_rollout(context, new_revision, state.rollout.take(), metrics);
    }
    let Some(rollout) = &mut state.rollout else { return };
    if returned_to.as_ref() == Some(&rollout.to) {
        rollout.fallback.clone_from(&rollout.to);
        if rollout.is_shifting() {
            shift::roll_back(context, rollout);
        }
    }
    if let Some(why) = rollback::reason_to_roll_back(context, rollout, new_revision, metrics) {
        state.rejected.push(Rejection {
            revision: rollout.to.clone(),
            fallback: rollout.fallback.clone(),
            why,
            by_hand: false,
        });
        shift::roll_back(context, rollout);
    }
    if context.revision(&rollout.to).is_none_or(|new_revision| !shift::step(context, rollout, new_revision)) {
        state.rollout = None;
    }
}
