//! The queue of tasks to run. A task becomes due when one of its dependencies changes, or when its timer expires.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tidegate_api::{Key, Kind, Source};

use super::reconciler::{Reconciler, Task};
use super::view::Dependency;

#[derive(Debug, Default)]
pub(crate) struct WorkQueue {
    /// The tasks to run, in order of priority.
    due: BTreeSet<Task>,
    dependents: BTreeMap<Dependency, BTreeSet<Task>>,
    timers: BTreeSet<(Timestamp, Task)>,
    /// What each task waits for. This is the reverse of `dependents` and `timers`, and serves to clean them up.
    subscriptions: BTreeMap<Task, (BTreeSet<Dependency>, Option<Timestamp>)>,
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
            self.due.extend(self.dependents.get(&dependency).into_iter().flatten().cloned());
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
        let (dependencies, requeue_at) = self.subscriptions.remove(&task).unwrap_or_default();
        for dependency in dependencies {
            let Some(dependents) = self.dependents.get_mut(&dependency) else { continue };
            dependents.remove(&task);
            if dependents.is_empty() {
                self.dependents.remove(&dependency);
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
        for dependency in &dependencies {
            self.dependents.entry(dependency.clone()).or_default().insert(task.clone());
        }
        if let Some(requeue_at) = requeue_at {
            self.timers.insert((requeue_at, task.clone()));
        }
        self.subscriptions.insert(task, (dependencies, requeue_at));
    }

    /// The Secrets and ConfigMaps that some task depends on.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let from_first = self.dependents.range(Dependency::Source(Source::Secret(Key::default()))..);
        from_first.map_while(
            |(dependency, _)| if let Dependency::Source(source) = dependency { Some(source) } else { None },
        )
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(requeue_at, _)| *requeue_at)
    }
}
