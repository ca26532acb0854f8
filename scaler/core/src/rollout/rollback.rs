//! Decides whether a rollout must be rolled back.

use tidegate_api::{Limits, Revision};

use super::context::RolloutContext;
use super::metrics::RevisionMetrics;
use super::responses::ResponseCounts;
use super::state::Rollout;
use crate::apps::start_state::StartState;
use crate::engine::Dependency;
use crate::model::pool_id;
use crate::object::conditions::{ConditionState, HasStatus, READY};

/// With fewer responses or errors than these, a high error rate could be chance.
const MIN_SAMPLE: ResponseCounts = ResponseCounts { all: 10, errors: 5 };

/// Why the new Revision must be rolled back, if it must. The text continues a sentence that starts with its name.
pub(super) fn reason_to_roll_back(
    context: &RolloutContext,
    rollout: &Rollout,
    new_revision: &Revision,
    metrics: &dyn RevisionMetrics,
) -> Option<String> {
    let view = context.view;
    let moved = rollout.moved.filter(|_| rollout.to != rollout.fallback)?;
    let old = context.revision(&rollout.fallback)?;

    if rollout.is_shifting() {
        if StartState::from_status(new_revision).failure.is_some_and(|failure| failure.at >= rollout.began) {
            return Some(format!(
                "could not start ({})",
                ConditionState::stored(new_revision.common(), READY).reason
            ));
        }
        // Under a budget, an old instance has to drain before a new one can start.
        let draining = rollout.budget.as_ref().map(|_| Limits::resolve(old, view.settings()).drain_timeout);
        let timeout = Limits::resolve(new_revision, view.settings())
            .progress_deadline
            .saturating_add(draining.unwrap_or_default());
        if rollout.share() < rollout.due.max(1) && view.has_elapsed(moved, timeout) {
            let ready = context.ready(&rollout.to);
            return Some(format!("got no further than {ready} ready instances in {}s", timeout.as_secs()));
        }
    }

    let limit = context.policy(new_revision).error_limit?;
    let responses = |name: &str, since: i64| {
        let pool = pool_id(&context.sibling_key(name));
        view.depend_on(Dependency::Load(pool.clone()));
        metrics.responses(&pool, since)
    };
    let (new, old) =
        (responses(&rollout.to, rollout.began.as_second()), responses(&rollout.fallback, i64::MIN));
    let failing =
        new.all >= MIN_SAMPLE.all && new.errors >= MIN_SAMPLE.errors && new.rate() > limit.max(old.rate());
    failing.then(|| {
        format!(
            "answered {} of {} requests with a 5xx or a gRPC error ({:.1}%; the limit is {:.1}%, and the old Revision had {:.1}%)",
            new.errors,
            new.all,
            new.rate() * 100.0,
            limit * 100.0,
            old.rate() * 100.0,
        )
    })
}
