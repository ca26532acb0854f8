//! Moves the traffic that follows a Configuration's latest Revision, no faster than it can be served.
//!
//! The Route's planner calls [`advance`] and stores the result. Each Revision's planner reads its
//! [`Terms`] from what is stored, so traffic and instance counts change in one write.

use std::collections::BTreeMap;

use tidegate_api::Route;

use super::context::Scene;
use super::metrics::RevisionMetrics;
use super::state::Line;
use super::state::{Lines, Rejection};
use super::{begin, rollback, shift};
use crate::engine::View;
use crate::object::conditions::Verdict;

/// Where a Route's rollouts stand after one more step.
#[derive(Default)]
pub(crate) struct Progress {
    pub lines: Lines,
    /// By Configuration.
    pub latest: BTreeMap<String, Latest>,
    pub shifting: Option<Verdict>,
    pub rolled_back: Option<Verdict>,
}

/// What "the latest Revision" means for now.
pub(crate) struct Latest {
    /// For a target that has no traffic to shift.
    pub revision: String,
    /// For the others, in percent and oldest first.
    pub shares: Vec<(String, u32)>,
}

pub(crate) fn advance(view: &View, route: &Route, metrics: &dyn RevisionMetrics) -> Progress {
    let mut stored = Lines::of(route).0;
    let mut progress = Progress::default();
    for name in route.spec.traffic.iter().filter_map(|target| target.configuration_name.as_ref()) {
        let Some(scene) = Scene::of(view, route, name).filter(|_| !progress.latest.contains_key(name)) else {
            continue;
        };
        let Some(ready) = scene.latest_ready() else { continue };
        let mut line = stored.remove(name).filter(|_| scene.percent() > 0).unwrap_or_default();
        line.frozen = false;
        if scene.percent() > 0 {
            advance_line(&scene, &mut line, ready, metrics);
        }

        let revision = line.instead_of(scene.judged(&line, ready)).to_owned();
        let shares = line.rollout.as_ref().map_or_else(|| vec![(revision.clone(), 100)], |it| it.shares());
        if let Some(rollout) = line.rollout.as_ref().filter(|rollout| rollout.is_shifting()) {
            let message = format!(
                "Revision {:?} has {}% of the traffic that is due to it.",
                rollout.to,
                rollout.share()
            );
            progress.shifting = Some(Verdict::pending("RolloutInProgress", message));
        }
        if let Some(Rejection { revision, fallback, why }) =
            scene.latest_created().and_then(|it| line.rejection(it))
        {
            let message = format!(
                "Revision {revision:?} {why}, so {fallback:?} serves instead. Deploy again to retry."
            );
            progress.rolled_back = Some(Verdict::failed("RolledBack", message));
        }
        progress.latest.insert(name.clone(), Latest { revision, shares });
        if line.rollout.is_some() || !line.rejected.is_empty() {
            progress.lines.0.insert(name.clone(), line);
        }
    }
    progress
}

fn advance_line(scene: &Scene, line: &mut Line, ready: &str, metrics: &dyn RevisionMetrics) {
    line.rejected.retain(|it| it.revision == ready || Some(it.revision.as_str()) == scene.latest_created());
    // Under a budget the rollout begins before the Revision is ready, since it must make room first.
    let starting = scene.latest_created().filter(|name| {
        scene.revision(name).is_some_and(|revision| scene.policy(revision).surge.is_some())
            && scene.view.workload(&scene.beside(name)).is_some_and(|workload| workload.scale.is_some())
    });
    let under_way = line.rollout.as_ref().filter(|it| it.budget.is_some()).map(|it| it.to.as_str());
    let waiting = under_way.filter(|_| scene.latest_created() != Some(ready));
    let Some(goal) =
        scene.revision(line.instead_of(starting.or(waiting).unwrap_or(scene.judged(line, ready))))
    else {
        return;
    };

    if line.rollout.as_ref().is_none_or(|rollout| Some(&rollout.to) != goal.metadata.name.as_ref()) {
        line.rollout = begin::towards(scene, goal, line.rollout.take(), metrics);
    }
    let Some(rollout) = &mut line.rollout else { return };
    if let Some(why) = rollback::against(scene, rollout, goal, metrics) {
        line.rejected.push(Rejection {
            revision: rollout.to.clone(),
            fallback: rollout.fallback.clone(),
            why,
        });
        shift::turn_back(scene, rollout);
    }
    if scene.revision(&rollout.to).is_none_or(|goal| !shift::step(scene, rollout, goal)) {
        line.rollout = None;
    }
}
