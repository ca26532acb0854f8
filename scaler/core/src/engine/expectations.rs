//! Keeps reconcilers from repeating a write whose effect they have not seen yet.
//!
//! Each object and each workload has a lane. After a write, the lane stays closed until the write
//! has been answered and observed, or until its back-off is over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, Kind};

use super::reconciler::Task;
use super::store::Store;
use crate::model::{Action, Event, Tier, Write, WriteError, WriteId};
use crate::time::after;

/// How long a watch may take to show a write. Repeating one after that fails on its precondition.
const WATCH_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// Requests may be waiting for a workload.
const MAX_WORKLOAD_BACK_OFF: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Expectations {
    pending: BTreeMap<Target, Expectation>,
    in_flight: BTreeMap<WriteId, (Action, Vec<Event>)>,
    /// Failures in a row, of the lanes that have just reopened or are closed again.
    failures: BTreeMap<Target, u32>,
    last_id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Object(Kind, Key),
    Workload(Key, Tier),
}

#[derive(Debug)]
struct Expectation {
    actions: Vec<Action>,
    in_flight: usize,
    /// When it reopens even if nothing has been observed.
    deadline: Timestamp,
    waiting: BTreeSet<Task>,
}

impl Expectations {
    /// Lets through those of a task's actions whose lane is open. The task runs again when its lanes reopen.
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
            let expectation = self.pending.entry(target).or_insert_with(|| {
                for action in &actions {
                    self.last_id += 1;
                    let id = WriteId(self.last_id);
                    self.in_flight.insert(id, (action.clone(), events_on_success(action)));
                    writes.push(Write { id, action: action.clone() });
                }
                Expectation {
                    in_flight: actions.len(),
                    actions,
                    deadline: Timestamp::MIN,
                    waiting: BTreeSet::new(),
                }
            });
            expectation.waiting.insert(task.clone());
        }
        writes
    }

    /// Takes in the answer to a write, and returns what its owner should hear of it.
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
        let longest =
            if matches!(target, Target::Workload(..)) { MAX_WORKLOAD_BACK_OFF } else { MAX_BACK_OFF };
        let failures = self.failures.entry(target).or_default();
        let back_off = FIRST_BACK_OFF.saturating_mul(2_u32.saturating_pow(*failures)).min(longest);
        expectation.deadline = expectation.deadline.max(after(now, back_off));
        *failures += 1;
        // Once is enough to tell of a refusal.
        Vec::from_iter(refusal_event(&action, &error, store).filter(|_| *failures == 1))
    }

    /// Reopens the lanes that are done, and returns the tasks that waited for them.
    pub fn remove_finished(&mut self, store: &Store, now: Timestamp) -> Vec<Task> {
        // A lane that was not closed again since it last reopened had nothing left to write.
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
        }
    }
}

/// Whether the world has moved on from the state that an action was decided on.
fn is_outdated(action: &Action, store: &Store) -> bool {
    let has_moved = |revision: &Key, tier: Tier, version: &String| {
        store
            .workloads
            .get(revision)
            .and_then(|workload| workload.tier(tier)?.scale.as_ref())
            .is_none_or(|scale| scale.version != *version)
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
        Action::Mark { revision, tier, instance, draining, version, .. } => {
            let mut instances =
                store.workloads.get(revision).into_iter().flat_map(|workload| workload.all_instances());
            instances
                .find(|current| current.id == *instance)
                .is_none_or(|current| current.draining == *draining)
                && (draining.is_some() || has_moved(revision, *tier, version))
        }
    }
}

/// What to say of a write that was refused. One that was to make an object is told to that object's owner.
pub(super) fn refusal_event(action: &Action, error: &WriteError, store: &Store) -> Option<Event> {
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
        Action::Scale { revision, .. } | Action::Mark { revision, .. } => {
            (store.get(Kind::Revision, revision)?, "scale it".into())
        }
    };
    let message = format!("Could not {what}: {why}");
    Some(Event { about: about.clone(), warning: true, reason: "WriteRefused".into(), message })
}
