//! Reserved instances: small ones that keep an idle Revision serving in place of scaling to zero.
//!
//! There are two handovers. Under load, reserved instances stay until full-size ones are ready. When the load has
//! gone, the last full-size instance stays until a reserved one is ready.

use tidegate_api::{Class, Reserve};

use super::activity::Activity;
use super::context::RevisionContext;
use crate::apps::revisions::sharing_routes;
use crate::apps::start_state::{Failure, Stage, StartState};
use crate::model::{Fault, FaultKind, Instance, Phase, Workload};
use crate::object::conditions::{ConditionState, HasStatus};

pub(crate) const RESERVE_READY: &str = "ReserveReady";

/// The reserved instances of a Revision that has any, or could have.
pub(super) struct Reserved<'a> {
    context: &'a RevisionContext<'a>,
    workload: &'a Workload,
    /// How many it keeps while it is idle.
    count: u32,
}

impl<'a> Reserved<'a> {
    pub fn new(context: &'a RevisionContext<'a>) -> Option<Self> {
        let workload = context.workload.reserved.as_deref()?;
        let is_eligible = context.scaling.class == Class::Kpa
            && context.start_state.stage != Stage::Deploying
            && !(context.stopped
                || context.retired
                || context.bounds.budgeted
                || context.membership.is_some())
            && !sharing_routes(context.view, context.key).is_empty();
        let count = Reserve::from_meta(&context.revision.metadata)
            .filter(|_| is_eligible)
            .map_or(0, |reserve| reserve.replicas);
        Some(Self { context, workload, count })
    }

    /// The failure of the reserved instances to store next. It only spaces out their retries, and refuses no
    /// requests.
    pub fn failure(&self) -> Option<Failure> {
        let stored = self.context.start_state.reserve_failure;
        if self.count == 0 || self.workload.live().any(Instance::is_usable) {
            return None;
        }
        let trying = self.workload.replicas() > 0
            && stored.is_none_or(|failure| failure.is_retry_due(self.context.view));
        let failed = trying && (self.workload.cannot_start() || self.is_late());
        if failed { Some(Failure::after(stored, self.context.view.now)) } else { stored }
    }

    /// Whether the last full-size instance of an idle Revision has to wait for a reserved one.
    pub fn is_awaited(&self, activity: &Activity, start_state: StartState) -> bool {
        let RevisionContext { view, limits, .. } = self.context;
        let idle = activity.period.as_ref().filter(|period| period.idle_since.is_some());
        let cannot_start = start_state.reserve_failure.is_some() || self.workload.fault.is_some();
        self.count > 0
            && !cannot_start
            && in_service(self.workload) == 0
            && self.context.usable() > 0
            && idle
                .and_then(|period| period.unneeded_since)
                .is_some_and(|since| !view.has_elapsed(since, limits.progress_deadline))
    }

    /// How many to have, given how many full-size instances the load asks for.
    pub fn wanted(&self, full_size: u32) -> u32 {
        let (context, replicas) = (self.context, self.workload.replicas());
        let relieved = if full_size > 0 { in_service(context.workload) } else { 0 };
        if context.start_state.reserve_failure.is_some_and(|failure| !failure.is_retry_due(context.view)) {
            0
        } else if relieved > 0 {
            // Each ready full-size instance replaces one reserved instance.
            self.count.min(full_size).saturating_sub(relieved).min(replicas)
        } else if context.usual_min() > 0 || full_size > 0 && context.usable() > 0 {
            self.count.min(replicas)
        } else {
            self.count
        }
    }

    /// The `ReserveReady` condition. It is absent while no reserved instance is wanted, because `kn` counts any
    /// condition that is not True as a problem.
    pub fn condition(&self, wanted: u32, start_state: StartState) -> Option<ConditionState> {
        let stored = ConditionState::stored(self.context.revision.common(), RESERVE_READY);
        if wanted > 0 && self.workload.live().any(Instance::is_usable) {
            Some(ConditionState::ok())
        } else if let Some(Fault { reason, message, .. }) = self.fault().filter(|_| wanted > 0) {
            Some(ConditionState::failed(reason, message))
        } else if start_state.reserve_failure.is_none() {
            (wanted > 0).then(|| ConditionState::pending("Starting", ""))
        } else if stored.is_failed() {
            Some(stored)
        } else {
            Some(ConditionState::failed(
                "TimedOut",
                "No reserved instance became ready within the progress deadline.",
            ))
        }
    }

    fn fault(&self) -> Option<&'a Fault> {
        let faults =
            self.workload.live().filter_map(|instance| instance.fault.as_ref()).chain(&self.workload.fault);
        faults.min_by_key(|fault| fault.kind == FaultKind::Waiting)
    }

    fn is_late(&self) -> bool {
        let RevisionContext { view, limits, .. } = self.context;
        self.workload.live().any(|instance| {
            instance.phase == Phase::Starting && view.has_elapsed(instance.created, limits.progress_deadline)
        })
    }
}

/// How many instances the kubelet calls ready. Each scaler's own probe is known to that scaler alone, so a handover
/// that relied on it could leave other gateways without an instance.
fn in_service(workload: &Workload) -> u32 {
    workload.live().filter(|instance| instance.phase == Phase::Ready && instance.draining.is_none()).count()
        as u32
}
