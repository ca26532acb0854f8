//! Values that many rules share, such as a parsed password file.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Keeps each value for as long as some plugin holds it.
#[derive(Debug)]
#[non_exhaustive]
pub struct WeakCache<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Eq + Hash, V> WeakCache<K, V> {
    /// The value for `key`. `build` runs under the cache's lock, so it must not use the same cache.
    pub fn get_or_build(&self, key: K, build: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        // Sweeping only when the map would grow keeps the cost of an insertion constant on average.
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
        }
        let value = Arc::new(build());
        values.insert(key, Arc::downgrade(&value));
        value
    }
}

impl<K, V> Default for WeakCache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
