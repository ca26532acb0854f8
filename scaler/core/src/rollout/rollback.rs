//! Whether a rollout must be undone.

use tidegate_api::{Limits, Revision};

use super::context::Scene;
use super::metrics::RevisionMetrics;
use super::responses::Answers;
use super::state::Rollout;
use crate::apps::start_state::Record;
use crate::engine::Topic;
use crate::model::pool_id;
use crate::object::conditions::{READY, Reporting, Verdict};

/// Fewer than these are taken for chance.
const ENOUGH: Answers = Answers { all: 10, errors: 5 };

/// What the new Revision has done wrong, to follow its name in a sentence.
pub(super) fn against(
    scene: &Scene,
    rollout: &Rollout,
    goal: &Revision,
    metrics: &dyn RevisionMetrics,
) -> Option<String> {
    let view = scene.view;
    let moved = rollout.moved.filter(|_| rollout.to != rollout.fallback)?;
    let old = scene.revision(&rollout.fallback)?;

    if rollout.is_shifting() {
        if Record::of(goal).failure.is_some_and(|failure| failure.at >= rollout.began) {
            return Some(format!("could not start ({})", Verdict::stored(goal.common(), READY).reason));
        }
        // Under a budget, an old instance has to drain before a new one can start.
        let draining = rollout.budget.as_ref().map(|_| Limits::resolve(old, view.settings()).drain_timeout);
        let patience = Limits::resolve(goal, view.settings())
            .progress_deadline
            .saturating_add(draining.unwrap_or_default());
        if rollout.share() < rollout.due.max(1) && view.has_waited(moved, patience) {
            let ready = scene.ready(&rollout.to);
            return Some(format!("got no further than {ready} ready instances in {}s", patience.as_secs()));
        }
    }

    let limit = scene.policy(goal).error_limit?;
    let answers = |name: &str, since: i64| {
        let pool = pool_id(&scene.beside(name));
        view.watch(Topic::Load(pool.clone()));
        metrics.answers(&pool, since)
    };
    let (new, old) = (answers(&rollout.to, rollout.began.as_second()), answers(&rollout.fallback, i64::MIN));
    let failing = new.all >= ENOUGH.all && new.errors >= ENOUGH.errors && new.rate() > limit.max(old.rate());
    failing.then(|| {
        format!(
            "answered {} of {} requests with a 5xx ({:.1}%; the limit is {:.1}%, and the old Revision had {:.1}%)",
            new.errors,
            new.all,
            new.rate() * 100.0,
            limit * 100.0,
            old.rate() * 100.0,
        )
    })
}
