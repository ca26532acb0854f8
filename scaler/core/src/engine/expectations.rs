//! Keeps planners from repeating a write whose effect they have not seen yet.
//!
//! Each object and each workload has a lane. After a write, the lane stays closed until the write
//! has been answered and observed, or until its back-off is over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, Kind};

use super::reconciler::Task;
use super::store::World;
use crate::model::{Action, Notice, Tier, Write, WriteError, WriteId};
use crate::time::after;

/// How long a watch may take to show a write. Repeating one after that fails on its precondition.
const WATCH_TAKES: Duration = Duration::from_secs(2);
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);
/// Requests may be waiting for a workload.
const LONGEST_WORKLOAD_BACK_OFF: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    closed: BTreeMap<Target, Lane>,
    unanswered: BTreeMap<WriteId, (Action, Vec<Notice>)>,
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
struct Lane {
    actions: Vec<Action>,
    unanswered: usize,
    /// When it reopens even if nothing has been observed.
    deadline: Timestamp,
    waiting: BTreeSet<Task>,
}

impl Lanes {
    /// Lets through those of a task's actions whose lane is open. The task runs again when its lanes reopen.
    pub fn admit(
        &mut self,
        task: &Task,
        actions: Vec<Action>,
        events_on_success: impl Fn(&Action) -> Vec<Notice>,
    ) -> Vec<Write> {
        let mut by_target = BTreeMap::<Target, Vec<Action>>::new();
        for action in actions {
            by_target.entry(Target::of(&action)).or_default().push(action);
        }
        let mut writes = Vec::new();
        for (target, actions) in by_target {
            let lane = self.closed.entry(target).or_insert_with(|| {
                for action in &actions {
                    self.last_id += 1;
                    let id = WriteId(self.last_id);
                    self.unanswered.insert(id, (action.clone(), events_on_success(action)));
                    writes.push(Write { id, action: action.clone() });
                }
                Lane {
                    unanswered: actions.len(),
                    actions,
                    deadline: Timestamp::MIN,
                    waiting: BTreeSet::new(),
                }
            });
            lane.waiting.insert(task.clone());
        }
        writes
    }

    /// Takes in the answer to a write, and returns what its owner should hear of it.
    pub fn answer(
        &mut self,
        id: WriteId,
        outcome: Result<(), WriteError>,
        world: &World,
        now: Timestamp,
    ) -> Vec<Notice> {
        let Some((action, notices)) = self.unanswered.remove(&id) else { return Vec::new() };
        let target = Target::of(&action);
        let Some(lane) = self.closed.get_mut(&target) else { return Vec::new() };
        lane.unanswered -= 1;
        let Err(error) = outcome else {
            lane.deadline = lane.deadline.max(after(now, WATCH_TAKES));
            self.failures.remove(&target);
            return notices;
        };
        let longest =
            if matches!(target, Target::Workload(..)) { LONGEST_WORKLOAD_BACK_OFF } else { LONGEST_BACK_OFF };
        let failures = self.failures.entry(target).or_default();
        let back_off = FIRST_BACK_OFF.saturating_mul(2_u32.saturating_pow(*failures)).min(longest);
        lane.deadline = lane.deadline.max(after(now, back_off));
        *failures += 1;
        // Once is enough to tell of a refusal.
        Vec::from_iter(of_failure(&action, &error, world).filter(|_| *failures == 1))
    }

    /// Reopens the lanes that are done, and returns the tasks that waited for them.
    pub fn reopen(&mut self, world: &World, now: Timestamp) -> Vec<Task> {
        // A lane that was not closed again since it last reopened had nothing left to write.
        self.failures.retain(|target, _| self.closed.contains_key(target));
        let done = self.closed.extract_if(.., |_, lane| {
            lane.unanswered == 0
                && (lane.deadline <= now || lane.actions.iter().all(|it| is_outdated(it, world)))
        });
        done.flat_map(|(_, lane)| lane.waiting).collect()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.closed.values().filter(|lane| lane.unanswered == 0).map(|lane| lane.deadline).min()
    }
}

impl Target {
    fn of(action: &Action) -> Self {
        match action {
            Action::Create(it) | Action::Update(it) | Action::UpdateStatus(it) | Action::Delete(it) => {
                Self::Object(it.kind(), it.key())
            }
            Action::Scale { revision, tier, .. } | Action::Mark { revision, tier, .. } => {
                Self::Workload(revision.clone(), *tier)
            }
        }
    }
}

/// Whether the world has moved on from the state that an action was decided on.
fn is_outdated(action: &Action, world: &World) -> bool {
    let has_moved = |revision: &Key, tier: Tier, version: &String| {
        world
            .workloads
            .get(revision)
            .and_then(|it| it.tier(tier)?.scale.as_ref())
            .is_none_or(|it| it.version != *version)
    };
    match action {
        Action::Create(it) | Action::Update(it) | Action::UpdateStatus(it) | Action::Delete(it) => {
            let stored = world.get(it.kind(), &it.key());
            stored.and_then(|stored| stored.meta().resource_version.as_ref())
                != it.meta().resource_version.as_ref()
        }
        Action::Scale { revision, tier, version, .. } => has_moved(revision, *tier, version),
        Action::Mark { revision, tier, instance, draining, version, .. } => {
            let mut instances = world.workloads.get(revision).into_iter().flat_map(|it| it.all_instances());
            instances.find(|it| it.id == *instance).is_none_or(|it| it.draining == *draining)
                && (draining.is_some() || has_moved(revision, *tier, version))
        }
    }
}

/// What to say of a write that was refused. One that was to make an object is told to that object's owner.
pub(super) fn of_failure(action: &Action, error: &WriteError, world: &World) -> Option<Notice> {
    let WriteError::Refused(why) = error else { return None };
    let (about, what) = match action {
        Action::Create(object) => {
            let owner = object.meta().owner_references.as_ref()?.first()?;
            let kind = Kind::find(&owner.api_version, &owner.kind)?;
            let key = Key::new(object.key().namespace, &owner.name);
            (world.get(kind, &key)?, format!("create {} {:?}", object.kind(), object.key().name))
        }
        Action::Update(object) | Action::UpdateStatus(object) => (object, "update it".into()),
        Action::Delete(object) => (object, "delete it".into()),
        Action::Scale { revision, .. } | Action::Mark { revision, .. } => {
            (world.get(Kind::Revision, revision)?, "scale it".into())
        }
    };
    let message = format!("Could not {what}: {why}");
    Some(Notice { about: about.clone(), warning: true, reason: "WriteRefused".into(), message })
}
