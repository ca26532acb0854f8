//! The bounds that rollouts put on one Revision's replica count.

use tidegate_api::{Key, Kind, Revision, Route, keys};

use super::budget;
use super::context::RolloutContext;
use super::state::{RolloutState, RolloutStates};
use crate::apps::revisions::is_latest;
use crate::engine::{Index, View};
use crate::model::Workload;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplicaBounds {
    /// The fewest instances that it must have, for the traffic that is about to move to it.
    pub floor: u32,
    /// The most instances that it may have. This overrides its load and its `min-scale`.
    pub ceiling: u32,
    /// How much of its `min-scale` applies, in percent. At 0, one instance is enough for it to become ready.
    pub min_percent: u32,
    /// Whether a surge budget is in force. A budget leaves no room for reserved instances.
    pub budgeted: bool,
}

impl ReplicaBounds {
    pub fn for_revision(view: &View, revision: &Revision) -> Self {
        let mut bounds = Self { floor: 0, ceiling: u32::MAX, min_percent: 100, budgeted: false };
        let Some(configuration) = keys::label(&revision.metadata, keys::CONFIGURATION) else { return bounds };
        let key = Key::new(Key::from_meta(&revision.metadata).namespace, configuration);
        for route in view.by_index::<Route>(Index::RoutesByTarget(Kind::Configuration, key)) {
            if let Some(context) =
                RolloutContext::new(view, route, configuration).filter(|context| context.percent() > 0)
            {
                bounds.add(
                    &context,
                    &RolloutStates::from_status(route).0.remove(configuration).unwrap_or_default(),
                    revision,
                );
            }
        }
        bounds
    }

    fn add(&mut self, context: &RolloutContext, state: &RolloutState, revision: &Revision) {
        let name = revision.metadata.name.as_deref().unwrap_or_default();
        let rollout = state.rollout.as_ref();
        let rollout_to_it = rollout.filter(|rollout| rollout.to == name);
        self.floor = self.floor.max(rollout_to_it.map_or(0, |rollout| rollout.floor));
        if let Some(budget) = rollout.and_then(|rollout| rollout.budget.as_ref()).filter(|_| !state.frozen) {
            self.budgeted = true;
            self.ceiling = self.ceiling.min(budget::ceiling(context, budget, name));
        }
        if context.is_pinned(name) {
            return;
        }

        let is_next = rollout_to_it.is_some() || is_latest(revision, context.configuration);
        // A rollout with a budget still counts as replacing a Revision after that Revision has been deleted.
        let replaces = context.serving().any(|serving| serving != name)
            || rollout_to_it.is_some_and(|rollout| rollout.budget.is_some() && rollout.is_shifting());
        if state.rejection(name).is_some() {
            self.ceiling = 0;
        } else if is_next && replaces {
            let policy = context.policy(revision);
            if policy.skip_min_scale || policy.surge.is_some() {
                self.min_percent = 0;
            }
            // No instance may start before the Route has stored the budget.
            if policy.surge.is_some() && rollout_to_it.is_none() {
                let workload = context.view.workload(&context.sibling_key(name));
                self.ceiling = self.ceiling.min(workload.map_or(0, Workload::replicas));
            }
        } else if !is_next && context.serving().next().is_some() && context.routes_to(name).is_empty() {
            // Its traffic has moved to a newer Revision, although its `routingState` label may not say so yet.
            self.min_percent = 0;
        } else if let Some(rollout) = rollout
            && let Some((_, share)) = rollout.from.iter().find(|(old, _)| old == name)
            && context
                .revision(&rollout.to)
                .is_some_and(|new_revision| context.policy(new_revision).skip_min_scale)
        {
            self.min_percent = self.min_percent.min(*share);
        }
    }
}
