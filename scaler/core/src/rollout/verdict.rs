//! Whether a rollout must be undone.

use std::collections::BTreeMap;

use tidegate_api::{Limits, Revision};
use tidegate_proto::PoolId;

use super::Scene;
use super::state::Rollout;
use crate::conditions::{READY, Verdict};
use crate::feed::pool_id;
use crate::objects::Reporting;
use crate::revision::{Activity, Answers, Record};
use crate::view::Topic;

/// Fewer than these are taken for chance.
const ENOUGH: Answers = Answers { all: 10, errors: 5 };

/// What the new Revision has done wrong, to follow its name in a sentence.
pub(super) fn against(
    scene: &Scene,
    rollout: &Rollout,
    goal: &Revision,
    activities: &BTreeMap<PoolId, Activity>,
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
        activities.get(&pool).map(|activity| activity.answers(since)).unwrap_or_default()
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
