//! Keeps reconcilers from repeating a write whose effect they have not seen yet.
//!
//! The store lags behind the API server, so a reconciler that runs again just after a write would decide on the same
//! write again. As in the ReplicaSet controller, each write therefore sets an *expectation* on its target: an object,
//! a workload or an instance. Further writes to that target are dropped until the write has been answered and has shown up in the
//! store, or until its back-off is over if it failed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, Kind};
use tidegate_proto::EndpointId;

use super::reconciler::Task;
use super::store::Store;
use crate::backoff;
use crate::model::{Action, Event, Tier, Write, WriteError, WriteId};
use crate::time::after;

/// How long to wait for a successful write to show up in the store. Repeating it after that is harmless, because the
/// repeat fails on its precondition.
const WATCH_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// Writes to a workload are retried sooner, because held requests may be waiting for them.
const MAX_WORKLOAD_BACK_OFF: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Expectations {
    pending: BTreeMap<Target, Expectation>,
    /// The writes that have no outcome yet, each with the Events to emit if it succeeds.
    in_flight: BTreeMap<WriteId, (Action, Vec<Event>)>,
    /// The number of consecutive failed writes to each target, which sets its back-off.
    failures: BTreeMap<Target, u32>,
    last_id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Object(Kind, Key),
    Workload(Key, Tier),
    Instance(EndpointId),
}

#[derive(Debug)]
struct Expectation {
    actions: Vec<Action>,
    /// How many of the actions have no outcome yet.
    in_flight: usize,
    /// When the expectation ends even if its writes have not been observed.
    deadline: Timestamp,
    /// The tasks to run again when it ends.
    waiting: BTreeSet<Task>,
}

impl Expectations {
    /// Turns a task's actions into writes, and drops those whose target already has an expectation. Either way, the
    /// task runs again when the expectations on its targets end.
    pub fn start_writes(
        &mut self,
        task: &Task,
        actions: Vec<Action>,
        events_on_success: impl Fn(&Action) -> Vec<Event>,
    ) -> Vec<Write> {
        let mut by_target = BTreeMap::<Target, Vec<Action>>::new();
        for action in actions {
            by_target.entry(Target::written_by(&action)).or_default().push(action);
        }
        let mut writes = Vec::new();
        for (target, actions) in by_target {
            if let Some(expectation) = self.pending.get_mut(&target) {
                expectation.waiting.insert(task.clone());
                continue;
            }
            for action in &actions {
                self.last_id += 1;
                let id = WriteId(self.last_id);
                self.in_flight.insert(id, (action.clone(), events_on_success(action)));
                writes.push(Write { id, action: action.clone() });
            }
            let waiting = BTreeSet::from([task.clone()]);
            let expectation =
                Expectation { in_flight: actions.len(), actions, deadline: Timestamp::MIN, waiting };
            self.pending.insert(target, expectation);
        }
        writes
    }

    /// The action of a write that has no outcome yet.
    pub fn action(&self, id: WriteId) -> Option<&Action> {
        self.in_flight.get(&id).map(|(action, _)| action)
    }

    /// Records the outcome of a write, and returns the Events to emit for it.
    pub fn on_outcome(
        &mut self,
        id: WriteId,
        outcome: Result<(), WriteError>,
        store: &Store,
        now: Timestamp,
    ) -> Vec<Event> {
        let Some((action, events)) = self.in_flight.remove(&id) else { return Vec::new() };
        let target = Target::written_by(&action);
        let Some(expectation) = self.pending.get_mut(&target) else { return Vec::new() };
        expectation.in_flight -= 1;
        let Err(error) = outcome else {
            expectation.deadline = expectation.deadline.max(after(now, WATCH_TIMEOUT));
            self.failures.remove(&target);
            return events;
        };
        let max = if matches!(target, Target::Workload(..)) { MAX_WORKLOAD_BACK_OFF } else { MAX_BACK_OFF };
        let failures = self.failures.entry(target).or_default();
        let back_off = backoff::delay(FIRST_BACK_OFF, max, *failures);
        expectation.deadline = expectation.deadline.max(after(now, back_off));
        *failures += 1;
        // Only the first failure in a row gets an Event, so that retries do not flood the object's owner.
        Vec::from_iter(refusal_event(&action, &error, store).filter(|_| *failures == 1))
    }

    /// Ends the expectations that are met or have expired, and returns the tasks that waited for them.
    pub fn remove_finished(&mut self, store: &Store, now: Timestamp) -> Vec<Task> {
        // A target that has not been written again since its last expectation ended needed no retry, so its back-off
        // starts afresh.
        self.failures.retain(|target, _| self.pending.contains_key(target));
        let done = self.pending.extract_if(.., |_, expectation| {
            expectation.in_flight == 0
                && (expectation.deadline <= now
                    || expectation.actions.iter().all(|action| is_outdated(action, store)))
        });
        done.flat_map(|(_, expectation)| expectation.waiting).collect()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.pending
            .values()
            .filter(|expectation| expectation.in_flight == 0)
            .map(|expectation| expectation.deadline)
            .min()
    }
}

impl Target {
    fn written_by(action: &Action) -> Self {
        match action {
            Action::Create(object)
            | Action::Update(object)
            | Action::UpdateStatus(object)
            | Action::Delete(object) => Self::Object(object.kind(), object.key()),
            Action::Scale { revision, tier, .. } | Action::Mark { revision, tier, .. } => {
                Self::Workload(revision.clone(), *tier)
            }
            Action::Fence { revision, .. } => Self::Workload(revision.clone(), Tier::Full),
            Action::Doze { instance, .. } => Self::Instance(instance.clone()),
        }
    }
}

/// Whether the store has moved past the state that an action was decided on.
fn is_outdated(action: &Action, store: &Store) -> bool {
    let has_moved = |revision: &Key, tier: Tier, version: &String| {
        store
            .workloads
            .get(revision)
            .and_then(|workload| workload.tier(tier)?.scale.as_ref())
            .is_none_or(|scale| scale.version != *version)
    };
    let find = |revision: &Key, id: &EndpointId| {
        store.workloads.get(revision)?.all_instances().find(|instance| instance.id == *id)
    };
    match action {
        Action::Create(object)
        | Action::Update(object)
        | Action::UpdateStatus(object)
        | Action::Delete(object) => {
            let stored = store.get(object.kind(), &object.key());
            stored.and_then(|stored| stored.meta().resource_version.as_ref())
                != object.meta().resource_version.as_ref()
        }
        Action::Scale { revision, tier, version, .. } => has_moved(revision, *tier, version),
        Action::Fence { revision, version } => has_moved(revision, Tier::Full, version),
        Action::Mark { revision, tier, instance, draining, version, .. } => {
            find(revision, instance).is_none_or(|current| current.draining == *draining)
                && (draining.is_some() || has_moved(revision, *tier, version))
        }
        Action::Doze { revision, instance, doze, .. } => {
            find(revision, instance).is_none_or(|current| current.doze == *doze)
        }
    }
}

/// The Event for a write that the API server refused. An object that could not be created does not exist, so its
/// owner gets the Event.
fn refusal_event(action: &Action, error: &WriteError, store: &Store) -> Option<Event> {
    let WriteError::Refused(why) = error else { return None };
    let (about, what) = match action {
        Action::Create(object) => {
            let owner = object.meta().owner_references.as_ref()?.first()?;
            let kind = Kind::find(&owner.api_version, &owner.kind)?;
            let key = Key::new(object.key().namespace, &owner.name);
            (store.get(kind, &key)?, format!("create {} {:?}", object.kind(), object.key().name))
        }
        Action::Update(object) | Action::UpdateStatus(object) => (object, "update it".into()),
        Action::Delete(object) => (object, "delete it".into()),
        Action::Scale { revision, .. } | Action::Mark { revision, .. } | Action::Fence { revision, .. } => {
            (store.get(Kind::Revision, revision)?, "scale it".into())
        }
        Action::Doze { revision, name, .. } => {
            (store.get(Kind::Revision, revision)?, format!("mark its pod {name}"))
        }
    };
    let message = format!("Could not {what}: {why}");
    Some(Event { about: about.clone(), warning: true, reason: "WriteRefused".into(), message })
}
