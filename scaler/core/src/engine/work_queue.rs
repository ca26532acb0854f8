//! The queue of tasks to run. A task becomes due when one of its dependencies changes, or when its timer expires.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tidegate_api::{Key, Kind, Source};

use super::reconciler::{Reconciler, Task};
use super::view::Dependency;

#[derive(Debug, Default)]
pub(crate) struct WorkQueue {
    /// The tasks to run, in order of priority.
    due: BTreeSet<Task>,
    /// Each Service makes dozens of these pairs, so each dependency and each task is stored once and shared. A task
    /// is `None` only in the lower bound of a search.
    dependents: BTreeSet<(Arc<Dependency>, Option<Arc<Task>>)>,
    /// The sources among those dependencies.
    sources: BTreeSet<Source>,
    timers: BTreeSet<(Timestamp, Task)>,
    /// What each task waits for. This is the reverse of `dependents` and `timers`, and serves to clean them up.
    subscriptions: BTreeMap<Arc<Task>, Subscription>,
}

#[derive(Debug)]
struct Subscription {
    dependencies: Box<[Arc<Dependency>]>,
    requeue_at: Option<Timestamp>,
}

impl WorkQueue {
    pub fn add(&mut self, task: Task) {
        self.due.insert(task);
    }

    pub fn add_object(&mut self, kind: Kind, key: &Key) {
        self.due.extend(Reconciler::for_kind(kind).iter().map(|reconciler| (*reconciler, key.clone())));
    }

    /// Queues every task that has read one of these dependencies.
    pub fn invalidate(&mut self, dependencies: impl IntoIterator<Item = Dependency>) {
        for dependency in dependencies {
            let dependency = Arc::new(dependency);
            let pairs = self.dependents.range((dependency.clone(), None)..);
            let tasks =
                pairs.take_while(|(other, _)| *other == dependency).filter_map(|(_, task)| task.as_deref());
            self.due.extend(tasks.cloned());
        }
    }

    /// Queues the tasks whose timers have expired, and returns the reconciler of the next task.
    pub fn peek(&mut self, now: Timestamp) -> Option<Reconciler> {
        while self.next_timer().is_some_and(|expiry| expiry <= now)
            && let Some((_, task)) = self.timers.pop_first()
        {
            self.due.insert(task);
        }
        self.due.first().map(|(reconciler, _)| *reconciler)
    }

    /// Takes the next task and drops its subscriptions, which its next run records afresh.
    pub fn pop(&mut self) -> Option<Task> {
        let task = self.due.pop_first()?;
        let Some((shared, Subscription { dependencies, requeue_at })) =
            self.subscriptions.remove_entry(&task)
        else {
            return Some(task);
        };
        for dependency in dependencies {
            self.dependents.remove(&(dependency.clone(), Some(shared.clone())));
            if let Dependency::Source(source) = &*dependency
                && self.stored(&dependency).is_none()
            {
                self.sources.remove(source);
            }
        }
        if let Some(requeue_at) = requeue_at {
            self.timers.remove(&(requeue_at, task.clone()));
        }
        Some(task)
    }

    /// Queues the task again when one of `dependencies` changes, or at `requeue_at`.
    pub fn subscribe(
        &mut self,
        task: Task,
        dependencies: BTreeSet<Dependency>,
        requeue_at: Option<Timestamp>,
    ) {
        if let Some(requeue_at) = requeue_at {
            self.timers.insert((requeue_at, task.clone()));
        }
        let task = Arc::new(task);
        for dependency in &dependencies {
            if let Dependency::Source(source) = dependency {
                self.sources.insert(source.clone());
            }
        }
        let dependencies: Box<[_]> =
            dependencies.into_iter().map(Arc::new).map(|new| self.stored(&new).unwrap_or(new)).collect();
        self.dependents
            .extend(dependencies.iter().map(|dependency| (dependency.clone(), Some(task.clone()))));
        self.subscriptions.insert(task, Subscription { dependencies, requeue_at });
    }

    /// The Secrets and ConfigMaps that some task depends on.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter()
    }

    /// The stored copy of a dependency, if some task has it already.
    fn stored(&self, dependency: &Arc<Dependency>) -> Option<Arc<Dependency>> {
        let (next, _) = self.dependents.range((dependency.clone(), None)..).next()?;
        (next == dependency).then(|| next.clone())
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(requeue_at, _)| *requeue_at)
    }
}
