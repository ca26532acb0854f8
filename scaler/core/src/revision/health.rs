//! Whether a Revision has started, is starting, or has failed to.

use std::time::Duration;

use super::activity::Activity;
use super::context::RevisionContext;
use crate::apps::start_state::{Failure, Stage, StartState};
use crate::model::{Fault, FaultKind};

pub(super) const DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";

/// How long after its progress deadline a start is given up, as in Knative.
const PAST_DEADLINE: Duration = Duration::from_secs(30);

pub(super) struct Health {
    /// The start state to store next.
    pub start_state: StartState,
    /// What keeps it from serving now.
    pub fault: Option<Fault>,
}

/// Advances the Revision's stage, picks the fault to report, and counts a failed start.
pub(super) fn assess(
    context: &RevisionContext,
    activity: &Activity,
    reserve_failure: Option<Failure>,
) -> Health {
    let RevisionContext { view, workload, .. } = context;
    let usable = context.usable();
    let stage = match context.start_state.stage {
        Stage::Deploying if usable >= context.initial().max(1) => Stage::Verified,
        Stage::Deploying if context.initial() == 0 && workload.scale.is_some() => Stage::Unverified,
        Stage::Unverified if usable > 0 || workload.serves_from_reserve() => Stage::Verified,
        stage => stage,
    };
    if usable > 0 && stage != Stage::Deploying {
        return Health { start_state: StartState { stage, failure: None, reserve_failure }, fault: None };
    }

    let short_since = activity.period.as_ref().and_then(|period| period.short_since);
    let late_by = |extra: Duration| {
        short_since.is_some_and(|since| {
            view.has_elapsed(since, context.limits.progress_deadline.saturating_add(extra))
        })
    };
    let faults = context.live().filter_map(|instance| instance.fault.as_ref()).chain(&workload.fault);
    // A fault that waiting will not cure is more useful to report than one that it may.
    let named = faults.min_by_key(|fault| fault.kind == FaultKind::Waiting);
    let named = named.filter(|_| context.replicas() > 0 || workload.scale.is_none()).cloned();
    let fault = named.or_else(|| late_by(Duration::ZERO).then(|| deadline_exceeded(context)));

    let mut failure = context.start_state.failure;
    let trying = context.replicas() > 0
        && !context.stopped
        && !failure.is_some_and(|failure| failure.is_refusing(view));
    if trying && (usable == 0 && workload.cannot_start() || late_by(PAST_DEADLINE)) {
        failure = Some(Failure::after(failure, view.now));
    }
    Health { start_state: StartState { stage, failure, reserve_failure }, fault }
}

fn deadline_exceeded(context: &RevisionContext) -> Fault {
    let what = match context.start_state.stage {
        Stage::Deploying => "Initial scale was never achieved",
        _ => "No instance became ready",
    };
    let seconds = context.limits.progress_deadline.as_secs();
    Fault {
        kind: FaultKind::Waiting,
        reason: DEADLINE_EXCEEDED.into(),
        message: format!(
            "{what} within {seconds}s. Check that the app listens on $PORT and passes its readiness probe, or raise \
             serving.knative.dev/progress-deadline."
        ),
    }
}
