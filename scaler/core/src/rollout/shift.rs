//! One step of a rollout. The `rollout-duration` limits how much traffic may have moved by now, and the new
//! Revision's ready instances limit how much does.

use std::time::Duration;

use tidegate_api::Revision;

use super::budget;
use super::context::RolloutContext;
use super::state::Rollout;
use crate::apps::revisions::{self, generation};
use crate::apps::schedule::service_is_stopped;
use crate::apps::start_state::{Stage, StartState};

/// Moves the rollout on, and returns whether it must still be kept.
pub(super) fn step(context: &RolloutContext, rollout: &mut Rollout, new_revision: &Revision) -> bool {
    let view = context.view;
    if service_is_stopped(view, &context.route.metadata) {
        rollout.moved = None;
        return true;
    }
    let policy = context.policy(new_revision);
    let before = (rollout.share(), rollout.due);
    let moved = *rollout.moved.get_or_insert(view.now);
    let is_ready = StartState::from_status(new_revision).stage != Stage::Deploying;

    let steps = Steps::over(policy.duration);
    if is_ready {
        // The schedule advances only once the previous step has been served. Otherwise a slow start would be followed
        // by one large jump in traffic.
        let ticks =
            rollout.due > 0 && rollout.share() >= rollout.due && view.has_elapsed(moved, steps.interval);
        rollout.due = (rollout.due + if ticks { steps.step } else { 0 }).clamp(steps.first, 100);
    }
    let ahead = (rollout.due + steps.step).max(rollout.share()).min(100);
    rollout.floor = (u64::from(rollout.need) * u64::from(ahead)).div_ceil(100) as u32;

    budget::reallocate(context, rollout);
    if is_ready {
        raise_share(rollout, servable_share(context, rollout));
        budget::reallocate(context, rollout);
        budget::rebalance_traffic(rollout);
    }
    if before != (rollout.share(), rollout.due) {
        rollout.moved = Some(view.now);
    }
    if rollout.is_shifting() {
        return true;
    }
    // Once the rollout is gone, traffic follows the Configuration's status. If that does not name the new Revision
    // yet, traffic would move back, so the budget is kept until it does.
    let latest_ready = context.latest_ready().and_then(|name| context.revision(name));
    let is_ahead = latest_ready.is_some_and(|ready| generation(new_revision) > generation(ready));
    if let Some(budget) = &rollout.budget
        && !is_ahead
        && budget::is_settled(context, budget, &rollout.to)
    {
        rollout.budget = None;
    }

    // The rollout stays for one more window. The new Revision's autoscaler needs that long to see the full load, and
    // its error rate is watched meanwhile.
    let lingers = rollout.need > 1 || policy.error_limit.is_some();
    let window = revisions::scaling(view, new_revision).window;
    rollout.budget.is_some() || lingers && rollout.moved.is_some_and(|end| !view.has_elapsed(end, window))
}

/// Sends all traffic back to the fallback at once. Holding requests while that wakes is better than failing them.
pub(super) fn roll_back(context: &RolloutContext, rollout: &mut Rollout) {
    rollout.to.clone_from(&rollout.fallback);
    rollout.from.clear();
    rollout.due = 100;
    rollout.moved = Some(context.view.now);
}

/// The share of traffic that the schedule allows the new Revision, and that its ready instances can serve.
fn servable_share(context: &RolloutContext, rollout: &Rollout) -> u32 {
    let ready = context.ready(&rollout.to);
    let share_of = |all: u32| {
        (u64::from(ready) * 100).checked_div(all.into()).map_or(100, |share| share.min(100) as u32)
    };
    let kept = rollout
        .budget
        .as_ref()
        .map(|budget| rollout.from.iter().map(|(name, _)| budget.part(name)).sum::<u32>());
    match kept {
        // The old Revisions are giving up their last instance, so there is nowhere else to go.
        Some(0) if ready > 0 || rollout.need == 0 => 100,
        // While the budget allows fewer instances than the load needs, traffic is spread evenly over those that
        // exist.
        Some(kept) if ready > 0 => share_of(rollout.need.min(ready + kept)).min(rollout.due),
        _ => share_of(rollout.need).min(rollout.due),
    }
}

/// Raises the new Revision's share to `share`, taking from the newest of the old Revisions first.
fn raise_share(rollout: &mut Rollout, share: u32) {
    let mut owed = share.saturating_sub(rollout.share());
    for (_, share) in rollout.from.iter_mut().rev() {
        let taken = owed.min(*share);
        *share -= taken;
        owed -= taken;
    }
    rollout.from.retain(|(_, share)| *share > 0);
}

/// Knative's steps: 1% at first, and the rest evenly, at most one step a second.
#[derive(Debug, PartialEq)]
struct Steps {
    first: u32,
    step: u32,
    interval: Duration,
}

impl Steps {
    fn over(duration: Duration) -> Self {
        if duration.is_zero() {
            return Self { first: 100, step: 100, interval: Duration::ZERO };
        }
        let seconds = duration.as_secs().saturating_sub(1).max(1);
        let steps = seconds.min(99) as u32;
        Self { first: 1, step: (99 + steps / 2) / steps, interval: Duration::from_secs(seconds) / steps }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_match_knatives() {
        let steps = |seconds| {
            let Steps { first, step, interval } = Steps::over(Duration::from_secs(seconds));
            (first, step, interval.as_millis())
        };
        assert_eq!(steps(300), (1, 1, 3020));
        assert_eq!(steps(60), (1, 2, 1000));
        assert_eq!(steps(1), (1, 99, 1000));
        assert_eq!(steps(0), (100, 100, 0));
    }
}
