//! One task for each key of a set that changes.

use std::collections::{BTreeMap, BTreeSet};

use tokio::task::JoinSet;

/// Dropping it ends all its tasks.
#[derive(Debug)]
#[non_exhaustive]
pub struct KeyedTasks<K> {
    tasks: BTreeMap<K, JoinSet<()>>,
}

impl<K> Default for KeyedTasks<K> {
    fn default() -> Self {
        Self { tasks: BTreeMap::new() }
    }
}

impl<K: Ord + Clone> KeyedTasks<K> {
    /// Ends the task of each key that is not wanted, and calls `start` for each wanted key that has none.
    pub fn set<F>(&mut self, wanted: BTreeSet<K>, mut start: impl FnMut(K) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.tasks.retain(|key, _| wanted.contains(key));
        for key in wanted {
            self.tasks.entry(key).or_insert_with_key(|key| JoinSet::from_iter([start(key.clone())]));
        }
    }
}
