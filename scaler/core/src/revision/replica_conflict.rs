//! Detects another writer that keeps overwriting the replica count of a user's workload.
//!
//! A GitOps tool does that if its manifest has `replicas`. Fighting it would start and stop pods for ever, so
//! Tidegate stops scaling down, for a time that doubles with each overwrite.

use std::time::Duration;

use jiff::Timestamp;

use crate::backoff;
use crate::engine::View;
use crate::model::Workload;
use crate::object::conditions::ConditionState;

pub(crate) const SCALE_CONTESTED: &str = "ScaleContested";

/// A single overwrite may be a person running `kubectl scale`, and starts no back-off.
const TOLERATED_OVERWRITES: u32 = 1;
const FIRST_BACK_OFF: Duration = Duration::from_secs(60);
const MAX_BACK_OFF: Duration = Duration::from_hours(1);
/// Earlier overwrites are forgotten once nobody has overwritten our count for this long.
const RESET_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct ReplicaConflict {
    /// The count, while Tidegate is its last writer, and since when it has been.
    our_count: Option<(u32, Timestamp)>,
    overwrites: u32,
    /// The writer and the time of the last overwrite.
    last: Option<(String, Timestamp)>,
}

impl ReplicaConflict {
    pub fn update(&mut self, view: &View, workload: &Workload) {
        let Some(foreign) = &workload.foreign else { return };
        let replicas = workload.replicas();
        let Some(writer) = &foreign.other_writer else {
            let since = self.our_count.map_or(view.now, |(_, since)| since);
            self.our_count = Some((replicas, since));
            if self.overwrites > 0 && view.has_elapsed(since, RESET_AFTER) {
                self.overwrites = 0;
                self.last = None;
            }
            return;
        };
        // An HPA or KEDA is entitled to change the count, except to or from zero.
        let is_overwrite = |(our_count, _): (u32, _)| {
            our_count != replicas && (!foreign.is_autoscaled || our_count.min(replicas) == 0)
        };
        if self.our_count.take().is_some_and(is_overwrite) {
            self.overwrites += 1;
            self.last = Some((writer.clone(), view.now));
        }
    }

    /// The `ScaleContested` condition, for as long as the count must not be lowered.
    pub fn condition(&self, view: &View) -> Option<ConditionState> {
        let (writer, at) = self.last.as_ref()?;
        let doublings = self.overwrites.checked_sub(TOLERATED_OVERWRITES + 1)?;
        let back_off = backoff::delay(FIRST_BACK_OFF, MAX_BACK_OFF, doublings);
        let message = format!(
            "{writer:?} has overwritten the replica count {} times, so it is not lowered for {}s. Remove replicas \
             from the manifest that it applies.",
            self.overwrites,
            back_off.as_secs()
        );
        (!view.has_elapsed(*at, back_off)).then(|| ConditionState::ok_because("OtherWriter", message))
    }
}

/// The `ScaleContested` condition of a workload that KEDA scales to zero. It is True, because Argo CD treats any
/// other status as unhealthy.
pub(super) fn with_keda(workload: &Workload) -> Option<ConditionState> {
    let message = format!(
        "KEDA's ScaledObject {:?} scales it to zero whenever no trigger is active, which removes a pod that a \
         request has woken. Give it a trigger that is active while the app has requests, or set its \
         minReplicaCount to 1 and no idleReplicaCount.",
        workload.scaled_to_zero_by.as_ref()?
    );
    Some(ConditionState::ok_because("KedaScalesToZero", message))
}
