//! Explains to operators how far a Route's rollouts have come, and what they are waiting for.

use tidegate_api::{Key, Revision, Route, duration, keys};

use crate::engine::View;

use super::bounds::ReplicaBounds;
use super::context::RolloutContext;
use super::state::{Rollout, RolloutStates};
use crate::apps::start_state::{Stage, StartState};
use crate::text::pluralize;

/// One explanation for each rollout that still has traffic to move.
pub(crate) fn explain(view: &View, route: &Route) -> Vec<String> {
    let states = RolloutStates::from_status(route).0;
    let reasons = states.iter().filter_map(|(configuration, state)| {
        let rollout = state.rollout.as_ref().filter(|rollout| rollout.is_shifting())?;
        let context = RolloutContext::new(view, route, configuration);
        let new_revision = view.sibling::<Revision>(&Key::from_meta(&route.metadata), &rollout.to)?;
        let delay = match rollout.moved {
            _ if state.frozen => "It is paused until the traffic block is valid again".into(),
            None => "It is paused while the Service is stopped".into(),
            Some(_) => delay(view, context.as_ref(), rollout, new_revision),
        };
        let (to, share) = (&rollout.to, rollout.share());
        Some(format!("The rollout has moved {share}% of its traffic to {to}. {delay}."))
    });
    reasons.collect()
}

/// Says that the newest Revision was rolled back by hand, if it was. No condition does, since nothing has failed.
pub(crate) fn explain_rollback(route: &Route) -> Option<String> {
    let states = RolloutStates::from_status(route).0;
    let rejection = states.values().flat_map(|state| &state.rejected).rfind(|rejection| rejection.by_hand)?;
    let (revision, why, fallback) = (&rejection.revision, &rejection.why, &rejection.fallback);
    Some(format!("{revision} {why}, so {fallback} serves in its place until the next deploy."))
}

fn delay(
    view: &View,
    context: Option<&RolloutContext>,
    rollout: &Rollout,
    new_revision: &Revision,
) -> String {
    let ready = new_revision.status.as_ref().and_then(|status| status.actual_replicas).unwrap_or(0);
    let has_no_room = i64::from(ready) >= i64::from(ReplicaBounds::for_revision(view, new_revision).ceiling);
    if rollout.share() >= rollout.due && StartState::from_status(new_revision).stage != Stage::Deploying {
        let over =
            context.map(|context| format!(" of {}", duration::format(context.policy(new_revision).duration)));
        format!("The rest follows in steps, over its rollout-duration{}", over.unwrap_or_default())
    } else if let Some(budget) = rollout.budget.as_ref().filter(|_| has_no_room) {
        let pods = pluralize(budget.instances, "pod");
        format!(
            "It waits for an older pod to drain and exit, since {} allows {pods} in all",
            keys::ROLLOUT_SURGE
        )
    } else {
        format!("It waits for pods: {ready} ready, of {} for all the traffic", rollout.need.max(1))
    }
}
