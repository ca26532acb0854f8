//! Another writer that keeps undoing our changes to a user's workload, as a GitOps tool does whose manifest
//! has `replicas`. Fighting it would start and stop pods for ever, so we give way for longer and longer.

use std::time::Duration;

use jiff::Timestamp;

use crate::engine::View;
use crate::model::Workload;
use crate::object::conditions::Verdict;

pub(crate) const SCALE_CONTESTED: &str = "ScaleContested";

/// Once may be a person with `kubectl scale`.
const TOLERATED: u32 = 1;
const FIRST_BACK_OFF: Duration = Duration::from_secs(60);
const LONGEST_BACK_OFF: Duration = Duration::from_hours(1);
/// A count of ours that has stood for this long ends the contest.
const PEACE: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Contest {
    /// The count, while it is ours, and since when it has been.
    ours: Option<(u32, Timestamp)>,
    overwrites: u32,
    last: Option<(String, Timestamp)>,
}

impl Contest {
    pub fn follow(&mut self, view: &View, workload: &Workload) {
        let Some(foreign) = &workload.foreign else { return };
        let replicas = workload.replicas();
        let Some(writer) = &foreign.other_writer else {
            let since = self.ours.map_or(view.now, |(_, since)| since);
            self.ours = Some((replicas, since));
            if self.overwrites > 0 && view.has_waited(since, PEACE) {
                (self.overwrites, self.last) = (0, None);
            }
            return;
        };
        // Above zero, the count is an autoscaler's to change.
        let is_overwrite =
            |(ours, _): (u32, _)| ours != replicas && (!foreign.is_autoscaled || ours.min(replicas) == 0);
        if self.ours.take().is_some_and(is_overwrite) {
            (self.overwrites, self.last) = (self.overwrites + 1, Some((writer.clone(), view.now)));
        }
    }

    /// The condition, for as long as the count is not to be lowered.
    pub fn verdict(&self, view: &View) -> Option<Verdict> {
        let (writer, at) = self.last.as_ref()?;
        let doublings = self.overwrites.checked_sub(TOLERATED + 1)?;
        let back_off = FIRST_BACK_OFF.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_BACK_OFF);
        let message = format!(
            "{writer:?} has overwritten the replica count {} times, so it is not lowered for {}s. Remove replicas \
             from the manifest that it applies.",
            self.overwrites,
            back_off.as_secs()
        );
        (!view.has_waited(*at, back_off)).then(|| Verdict::ok_because("OtherWriter", message))
    }
}

/// The condition of a workload that KEDA scales to zero. It is True, as Argo CD takes any other status for ill health.
pub(super) fn with_keda(workload: &Workload) -> Option<Verdict> {
    let message = format!(
        "KEDA's ScaledObject {:?} scales it to zero whenever no trigger is active, which removes a pod that a \
         request has woken. Give it a trigger that is active while the app has requests, or set its \
         minReplicaCount to 1 and no idleReplicaCount.",
        workload.scaled_to_zero_by.as_ref()?
    );
    Some(Verdict::ok_because("KedaScalesToZero", message))
}
