//! Reserved instances: how many a Revision has now, and the two handovers.

use tidegate_api::{Class, Reserve};

use super::activity::Activity;
use super::context::Facts;
use crate::apps::revisions::sharing_routes;
use crate::apps::start_state::{Failure, Record, Stage};
use crate::model::{Fault, FaultKind, Instance, Phase, Workload};
use crate::object::conditions::{Reporting, Verdict};

pub(crate) const RESERVE_READY: &str = "ReserveReady";

/// The reserved instances of a Revision that has any, or could have.
pub(super) struct Reserved<'a> {
    facts: &'a Facts<'a>,
    workload: &'a Workload,
    /// How many it keeps while it is idle.
    count: u32,
}

impl<'a> Reserved<'a> {
    pub fn of(facts: &'a Facts<'a>) -> Option<Self> {
        let workload = facts.workload.reserved.as_deref()?;
        let entitled = facts.scaling.class == Class::Kpa
            && facts.record.stage != Stage::Deploying
            && !(facts.stopped || facts.retired || facts.terms.budgeted)
            && !sharing_routes(facts.view, facts.key).is_empty();
        let count = Reserve::of(&facts.revision.metadata).filter(|_| entitled).map_or(0, |it| it.replicas);
        Some(Self { facts, workload, count })
    }

    /// The failure to store next. It spaces the attempts, and refuses no request.
    pub fn failure(&self) -> Option<Failure> {
        let stored = self.facts.record.reserve_failure;
        if self.count == 0 || self.workload.live().any(Instance::is_usable) {
            return None;
        }
        let trying = self.workload.replicas() > 0 && stored.is_none_or(|it| it.is_due(self.facts.view));
        let failed = trying && (self.workload.cannot_start() || self.is_late());
        if failed { Some(Failure::after(stored, self.facts.view.now)) } else { stored }
    }

    /// Whether the last full-size instance of an idle Revision has to wait for a reserved one.
    pub fn is_awaited(&self, activity: &Activity, record: Record) -> bool {
        let Facts { view, limits, .. } = self.facts;
        let idle_since = activity.spell.as_ref().and_then(|spell| spell.idle_since);
        let hopeless = record.reserve_failure.is_some() || self.workload.fault.is_some();
        self.count > 0
            && !hopeless
            && in_service(self.workload) == 0
            && self.facts.usable() > 0
            && idle_since.is_some_and(|since| !view.has_waited(since, limits.progress_deadline))
    }

    /// How many to have, given how many full-size instances the load asks for.
    pub fn wanted(&self, full_size: u32) -> u32 {
        let (facts, replicas) = (self.facts, self.workload.replicas());
        let relieved = if full_size > 0 { in_service(facts.workload) } else { 0 };
        if facts.record.reserve_failure.is_some_and(|failure| !failure.is_due(facts.view)) {
            0
        } else if relieved > 0 {
            // Each full-size instance takes over from one.
            self.count.min(full_size).saturating_sub(relieved).min(replicas)
        } else if facts.usual_min() > 0 || full_size > 0 && facts.usable() > 0 {
            self.count.min(replicas)
        } else {
            self.count
        }
    }

    /// `None` while it has no use for any: `kn` counts conditions that are not True against an object.
    pub fn verdict(&self, wanted: u32, record: Record) -> Option<Verdict> {
        let stored = Verdict::stored(self.facts.revision.common(), RESERVE_READY);
        if wanted > 0 && self.workload.live().any(Instance::is_usable) {
            Some(Verdict::ok())
        } else if let Some(Fault { reason, message, .. }) = self.fault().filter(|_| wanted > 0) {
            Some(Verdict::failed(reason, message))
        } else if record.reserve_failure.is_none() {
            (wanted > 0).then(|| Verdict::pending("Starting", ""))
        } else if stored.is_failed() {
            Some(stored)
        } else {
            Some(Verdict::failed(
                "TimedOut",
                "No reserved instance became ready within the progress deadline.",
            ))
        }
    }

    fn fault(&self) -> Option<&'a Fault> {
        let faults = self.workload.live().filter_map(|it| it.fault.as_ref()).chain(&self.workload.fault);
        faults.min_by_key(|fault| fault.kind == FaultKind::Waiting)
    }

    fn is_late(&self) -> bool {
        let Facts { view, limits, .. } = self.facts;
        self.workload
            .live()
            .any(|it| it.phase == Phase::Starting && view.has_waited(it.created, limits.progress_deadline))
    }
}

/// Only the kubelet's word reaches every scaler, so a handover waits for it.
fn in_service(workload: &Workload) -> u32 {
    workload.live().filter(|it| it.phase == Phase::Ready && it.draining.is_none()).count() as u32
}
