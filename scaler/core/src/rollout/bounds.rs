//! What rollouts demand of one Revision's instance count.

use tidegate_api::{Key, Kind, Revision, Route, keys};

use super::budget;
use super::context::Scene;
use super::state::{Line, Lines};
use crate::apps::revisions::is_latest;
use crate::engine::{Link, View};
use crate::model::Workload;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    /// It has at least this many, for the traffic that is coming to it.
    pub floor: u32,
    /// And at most this many, whatever else is asked of it.
    pub ceiling: u32,
    /// How much of its `min-scale` applies, in percent. With none, one instance makes it ready.
    pub min_percent: u32,
    /// A budget is in force, which has no room for reserved instances.
    pub budgeted: bool,
}

impl Terms {
    pub fn of(view: &View, revision: &Revision) -> Self {
        let mut terms = Self { floor: 0, ceiling: u32::MAX, min_percent: 100, budgeted: false };
        let Some(configuration) = keys::label(&revision.metadata, keys::CONFIGURATION) else { return terms };
        let key = Key::new(Key::of(&revision.metadata).namespace, configuration);
        for route in view.linked::<Route>(Link::RouteTo(Kind::Configuration, key)) {
            if let Some(scene) = Scene::of(view, route, configuration).filter(|scene| scene.percent() > 0) {
                terms.add(&scene, &Lines::of(route).0.remove(configuration).unwrap_or_default(), revision);
            }
        }
        terms
    }

    fn add(&mut self, scene: &Scene, line: &Line, revision: &Revision) {
        let name = revision.metadata.name.as_deref().unwrap_or_default();
        let rollout = line.rollout.as_ref();
        let as_goal = rollout.filter(|rollout| rollout.to == name);
        self.floor = self.floor.max(as_goal.map_or(0, |rollout| rollout.floor));
        if let Some(budget) = rollout.and_then(|rollout| rollout.budget.as_ref()).filter(|_| !line.frozen) {
            self.budgeted = true;
            self.ceiling = self.ceiling.min(budget::ceiling(scene, budget, name));
        }
        if scene.is_pinned(name) {
            return;
        }

        let is_next = as_goal.is_some() || is_latest(revision, scene.configuration);
        // The budget stays although the Revision that it replaces has been deleted.
        let replaces = scene.serving().any(|serving| serving != name)
            || as_goal.is_some_and(|rollout| rollout.budget.is_some() && rollout.is_shifting());
        if line.rejection(name).is_some() {
            self.ceiling = 0;
        } else if is_next && replaces {
            let policy = scene.policy(revision);
            if policy.skip_min_scale || policy.surge.is_some() {
                self.min_percent = 0;
            }
            // Nothing starts before the Route has drawn up the budget.
            if policy.surge.is_some() && as_goal.is_none() {
                let workload = scene.view.workload(&scene.beside(name));
                self.ceiling = self.ceiling.min(workload.map_or(0, Workload::replicas));
            }
        } else if !is_next && scene.serving().next().is_some() && scene.routes_to(name).is_empty() {
            // It has been relieved or superseded, though its label may not say so yet.
            self.min_percent = 0;
        } else if let Some(rollout) = rollout
            && let Some((_, share)) = rollout.from.iter().find(|(old, _)| old == name)
            && scene.revision(&rollout.to).is_some_and(|goal| scene.policy(goal).skip_min_scale)
        {
            self.min_percent = self.min_percent.min(*share);
        }
    }
}
