//! Which planners are due: those whose inputs have changed, and those whose deadline has come.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tidegate_api::{Key, Kind, Source};

use super::reconciler::{Planner, Task};
use super::view::Topic;

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    due: BTreeSet<Task>,
    readers: BTreeMap<Topic, BTreeSet<Task>>,
    alarms: BTreeSet<(Timestamp, Task)>,
    waiting: BTreeMap<Task, (BTreeSet<Topic>, Option<Timestamp>)>,
}

impl Agenda {
    pub fn add(&mut self, task: Task) {
        self.due.insert(task);
    }

    pub fn add_object(&mut self, kind: Kind, key: &Key) {
        self.due.extend(Planner::of(kind).iter().map(|planner| (*planner, key.clone())));
    }

    pub fn touch(&mut self, topics: impl IntoIterator<Item = Topic>) {
        for topic in topics {
            self.due.extend(self.readers.get(&topic).into_iter().flatten().cloned());
        }
    }

    /// The planner of the next task that is due.
    pub fn peek(&mut self, now: Timestamp) -> Option<Planner> {
        while self.next_alarm().is_some_and(|alarm| alarm <= now) {
            self.due.extend(self.alarms.pop_first().map(|(_, task)| task));
        }
        self.due.first().map(|(planner, _)| *planner)
    }

    /// Takes that task, and forgets what it was waiting for.
    pub fn pop(&mut self) -> Option<Task> {
        let task = self.due.pop_first()?;
        let (topics, alarm) = self.waiting.remove(&task).unwrap_or_default();
        for topic in topics {
            if self.readers.get_mut(&topic).is_some_and(|readers| readers.remove(&task) && readers.is_empty())
            {
                self.readers.remove(&topic);
            }
        }
        if let Some(alarm) = alarm {
            self.alarms.remove(&(alarm, task.clone()));
        }
        Some(task)
    }

    pub fn wait(&mut self, task: Task, topics: BTreeSet<Topic>, alarm: Option<Timestamp>) {
        for topic in &topics {
            self.readers.entry(topic.clone()).or_default().insert(task.clone());
        }
        self.alarms.extend(alarm.map(|alarm| (alarm, task.clone())));
        self.waiting.insert(task, (topics, alarm));
    }

    /// The sources that some planner reads.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let from_first = self.readers.range(Topic::Material(Source::Secret(Key::default()))..);
        from_first
            .map_while(|(topic, _)| if let Topic::Material(source) = topic { Some(source) } else { None })
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|(alarm, _)| *alarm)
    }
}
