//! What is costly to build, or must be the same, for many rules.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use pingora_core::protocols::tls::CaType;
use tidegate_access::{HashingShare, PasswordFile};
use tidegate_proto::{LazyPattern, RouteId, SharedId};
use tokio::sync::Semaphore;

#[derive(Default)]
pub(crate) struct Resources {
    pub(crate) password_files: WeakCache<SharedId, PasswordFile>,
    pub(crate) hashing_shares: WeakCache<RouteId, HashingShare>,
    pub(crate) authorities: WeakCache<Vec<SharedId>, CaType>,
    /// The limits on requests to auth servers: that of each route, and under `None` that of all together.
    pub(crate) auth_limits: WeakCache<Option<RouteId>, Semaphore>,
    /// The expressions of new rules, which are yet to be compiled.
    pub(crate) new_patterns: Vec<Arc<LazyPattern>>,
}

/// Keeps each value for as long as a rule holds it.
pub(crate) struct WeakCache<K, V: ?Sized>(HashMap<K, Weak<V>>);

impl<K: Eq + Hash, V: ?Sized> WeakCache<K, V> {
    pub(crate) fn get_or_build(&mut self, key: K, build: impl FnOnce() -> Arc<V>) -> Arc<V> {
        if let Some(value) = self.0.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        // Sweeping only when the map would grow keeps the cost of an insertion constant on average.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, value| value.strong_count() > 0);
        }
        let value = build();
        self.0.insert(key, Arc::downgrade(&value));
        value
    }
}

impl<K, V: ?Sized> Default for WeakCache<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}
