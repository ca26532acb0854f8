//! In plain words, how far a Route's rollouts have come and what they wait for.

use tidegate_api::{Key, Revision, Route, duration, keys};

use crate::engine::View;

use super::bounds::Terms;
use super::context::Scene;
use super::state::{Lines, Rollout};
use crate::apps::start_state::{Record, Stage};
use crate::text::count;

/// One reason for each rollout that still has traffic to move.
pub(crate) fn explain(view: &View, route: &Route) -> Vec<String> {
    let lines = Lines::of(route).0;
    let reasons = lines.iter().filter_map(|(configuration, line)| {
        let rollout = line.rollout.as_ref().filter(|rollout| rollout.is_shifting())?;
        let scene = Scene::of(view, route, configuration);
        let goal = view.beside::<Revision>(&Key::of(&route.metadata), &rollout.to)?;
        let delay = match rollout.moved {
            _ if line.frozen => "It is paused until the traffic block is valid again".into(),
            None => "It is paused while the Service is stopped".into(),
            Some(_) => delay(view, scene.as_ref(), rollout, goal),
        };
        let (to, share) = (&rollout.to, rollout.share());
        Some(format!("The rollout has moved {share}% of its traffic to {to}. {delay}."))
    });
    reasons.collect()
}

fn delay(view: &View, scene: Option<&Scene>, rollout: &Rollout, goal: &Revision) -> String {
    let ready = goal.status.as_ref().and_then(|status| status.actual_replicas).unwrap_or(0);
    let has_no_room = i64::from(ready) >= i64::from(Terms::of(view, goal).ceiling);
    if rollout.share() >= rollout.due && Record::of(goal).stage != Stage::Deploying {
        let over = scene.map(|scene| format!(" of {}", duration::format(scene.policy(goal).duration)));
        format!("The rest follows in steps, over its rollout-duration{}", over.unwrap_or_default())
    } else if let Some(budget) = rollout.budget.as_ref().filter(|_| has_no_room) {
        let pods = count(budget.instances, "pod");
        format!(
            "It waits for an older pod to drain and exit, since {} allows {pods} in all",
            keys::ROLLOUT_SURGE
        )
    } else {
        format!("It waits for pods: {ready} ready, of {} for all the traffic", rollout.need.max(1))
    }
}
