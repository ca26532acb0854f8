//! The invariants. Each is checked against the cluster's true state, at every event that could break it.

mod capacity;
mod liveness;
mod objects;
mod removal;
mod requests;
mod rollouts;
mod scaler_view;
mod silence;
mod sleep;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use tidegate_api::Key;
use tidegate_core::{Action, Tier};
use tidegate_proto::PoolId;

pub(crate) use self::rollouts::rollouts;
pub(crate) use self::scaler_view::{Heartbeats, ScalerView};
use crate::world::trace;
use crate::{Replica, RequestId, World};

/// An invariant that the simulator checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Nothing scales down for lack of load unless every gateway has reported for a whole window.
    SilenceIsNeverZero,
    /// A planned removal hits no instance that runs a request or can be given one.
    DrainThenRemove,
    /// A request ends once, reaches an app at most once, and never after its client has left.
    RequestEndsOnce,
    /// No pod runs more requests than its `containerConcurrency`.
    HardLimit,
    /// A Route that turns Ready is served as its status says by every ready gateway.
    ReadyMeansRoutable,
    /// What users wrote is never overwritten.
    UsersOwnSpec,
    /// No count is raised beyond a rollout's budget, terminating pods included.
    Budget,
    /// A Route's weights sum to 100.
    Weights,
    /// Once faults have healed, every rollout ends.
    RolloutEnds,
    /// A settled cluster gets no writes.
    QuietOnceSettled,
    /// Once faults have healed, every Service turns Ready.
    Recovers,
    /// In a calm cluster, every request is served.
    EveryRequestIsServed,
    /// In a calm cluster, nobody waits over 100 ms while a slot is free.
    NoStrandedSlot,
    /// In a calm cluster, later requests do not go ahead of a gateway that has no slot for over 1.5 s.
    NobodyStarves,
    /// With no traffic, every Revision falls to its minimum.
    ReachesZero,
    /// Simulated time keeps advancing.
    Livelock,
    /// No reconciler panics.
    Panic,
    /// A pod with a busy check is neither removed nor made to doze while it has a job.
    BusyIsKept,
    /// A dozing pod requests at least the memory that it still has.
    NoOvercommit,
    /// In a calm cluster, a dozing pod is woken soon after its next request.
    RequestWakes,
    /// An app leaves zero only when each app that its `wake-after` names has a pod that has been ready.
    StartsAfterDependencies,
    /// No count is raised beyond the units of a capacity group, terminating pods included.
    UnitsHold,
    /// In a calm cluster, a member of a capacity group is served once those ahead of it have had their turn.
    GetsItsTurn,
    /// In a calm cluster, a member that is in use keeps its units for its `min-stay`.
    StaysItsTurn,
}

/// A violation of an invariant.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The invariant.
    pub check: Check,
    /// The simulated time.
    pub at: Duration,
    /// What happened.
    pub detail: String,
}

/// Counts of what a run did, and of how often it met a known limit of the design.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Events that were simulated.
    pub events: u64,
    /// Writes that scalers asked for.
    pub writes: u64,
    /// Requests that reached an app.
    pub forwarded: u64,
    /// Pods that scalers had removed.
    pub removals: u64,
    /// Those of them that were not drained, because the pods had changed unseen.
    pub wrong_victims: u64,
    /// Violations that are excused, because the leader presumed the gateway dead or had never seen it.
    pub unseen_gateways: u64,
    /// Times that a budget or a capacity group was exceeded after an eviction, or after a rise in a count that the writer had not seen.
    pub unseen_pods: u64,
}

#[derive(Default)]
pub(crate) struct Checks {
    stats: Stats,
    violation: Option<Violation>,
    calm: bool,
    /// Requests that ran at a gateway which the leader was entitled to ignore. They do not count towards the limit.
    excused: BTreeSet<RequestId>,
    /// Since when a request has waited for a pool that has a free slot.
    stranded: BTreeMap<PoolId, Duration>,
    /// When a later request first went ahead of one whose gateway has no slot.
    overtaken: BTreeMap<RequestId, Duration>,
    /// The Revisions whose count has been above one since it was last zero, so that their pod may be newer than their stay.
    has_had_several_pods: BTreeSet<Key>,
    /// When a request last reached each member of a capacity group.
    last_served: BTreeMap<Key, Duration>,
}

impl World {
    /// The counts so far.
    pub fn stats(&self) -> Stats {
        self.checks.stats
    }

    pub(crate) fn violate(&mut self, check: Check, detail: String) {
        trace!(self, "VIOLATION of {check:?}: {detail}");
        self.checks.violation.get_or_insert(Violation { check, at: self.now, detail });
    }

    pub(crate) fn result(&self) -> Result<(), Violation> {
        self.checks.violation.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn check_after_event(&mut self) {
        self.checks.stats.events += 1;
        if self.checks.calm {
            self.check_for_stranded_slots();
        }
    }

    /// Checks a write as it is decided, and returns what its scaler knew then.
    pub(crate) fn check_decision(&mut self, by: Replica, action: &Action) -> ScalerView {
        self.checks.stats.writes += 1;
        let mut view = self.scaler_view(by);
        if let Action::Scale { revision, tier, replicas, .. } = action {
            let cache = &self.scalers[&by].cache;
            view.budget = rollouts::budget(&cache.objects, revision);
            view.busy_limit = sleep::busy_limit(&cache.objects, revision);
            view.counts = cache.deployments.iter().map(|(key, scale)| (key.clone(), scale.0)).collect();
            view.known_pods = cache.pods.keys().cloned().collect();
            if *replicas > 1 {
                self.checks.has_had_several_pods.insert(revision.clone());
            } else if *replicas == 0 {
                self.checks.has_had_several_pods.remove(revision);
            }
            if *tier == Tier::Full {
                self.check_scale_down(by, revision, *replicas, &view);
                self.check_start(by, revision, *replicas);
            }
        }
        if let Action::Mark { revision, instance, draining: Some(_), .. } = action {
            self.check_stay(revision, instance);
        }
        if let Action::Doze { revision, instance, doze: Some(doze), .. } = action {
            self.check_doze(by, revision, instance, *doze, &view);
        }
        view
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:.4} s: {}", self.check, self.at.as_secs_f64(), self.detail)
    }
}

impl std::ops::AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        self.events += other.events;
        self.writes += other.writes;
        self.forwarded += other.forwarded;
        self.removals += other.removals;
        self.wrong_victims += other.wrong_victims;
        self.unseen_gateways += other.unseen_gateways;
        self.unseen_pods += other.unseen_pods;
    }
}
