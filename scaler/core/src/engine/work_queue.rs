//! Which reconcilers are due: those whose inputs have changed, and those whose deadline has come.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tidegate_api::{Key, Kind, Source};

use super::reconciler::{Reconciler, Task};
use super::view::Dependency;

#[derive(Debug, Default)]
pub(crate) struct WorkQueue {
    due: BTreeSet<Task>,
    dependents: BTreeMap<Dependency, BTreeSet<Task>>,
    timers: BTreeSet<(Timestamp, Task)>,
    subscriptions: BTreeMap<Task, (BTreeSet<Dependency>, Option<Timestamp>)>,
}

impl WorkQueue {
    pub fn add(&mut self, task: Task) {
        self.due.insert(task);
    }

    pub fn add_object(&mut self, kind: Kind, key: &Key) {
        self.due.extend(Reconciler::for_kind(kind).iter().map(|reconciler| (*reconciler, key.clone())));
    }

    pub fn invalidate(&mut self, dependencies: impl IntoIterator<Item = Dependency>) {
        for dependency in dependencies {
            self.due.extend(self.dependents.get(&dependency).into_iter().flatten().cloned());
        }
    }

    /// The reconciler of the next task that is due.
    pub fn peek(&mut self, now: Timestamp) -> Option<Reconciler> {
        while self.next_timer().is_some_and(|requeue_at| requeue_at <= now) {
            self.due.extend(self.timers.pop_first().map(|(_, task)| task));
        }
        self.due.first().map(|(reconciler, _)| *reconciler)
    }

    /// Takes that task, and forgets what it was waiting for.
    pub fn pop(&mut self) -> Option<Task> {
        let task = self.due.pop_first()?;
        let (dependencies, requeue_at) = self.subscriptions.remove(&task).unwrap_or_default();
        for dependency in dependencies {
            if self
                .dependents
                .get_mut(&dependency)
                .is_some_and(|dependents| dependents.remove(&task) && dependents.is_empty())
            {
                self.dependents.remove(&dependency);
            }
        }
        if let Some(requeue_at) = requeue_at {
            self.timers.remove(&(requeue_at, task.clone()));
        }
        Some(task)
    }

    pub fn subscribe(
        &mut self,
        task: Task,
        dependencies: BTreeSet<Dependency>,
        requeue_at: Option<Timestamp>,
    ) {
        for dependency in &dependencies {
            self.dependents.entry(dependency.clone()).or_default().insert(task.clone());
        }
        self.timers.extend(requeue_at.map(|requeue_at| (requeue_at, task.clone())));
        self.subscriptions.insert(task, (dependencies, requeue_at));
    }

    /// The sources that some reconciler reads.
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
