//! A reconciler's only way to the world and the time.
//!
//! The view notes what the reconciler reads and which deadlines it checks. The engine runs the reconciler
//! again when one of those changes or passes, so no reconciler has to say what it depends on.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::nginx::Policy;
use tidegate_api::pages::PageError;
use tidegate_api::{Key, Kind, Material, Settings, Source};
use tidegate_proto::PoolId;

use super::index::Index;
use super::store::{Store, Stored};
use crate::model::Workload;
use crate::time::after;

/// Something that can change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dependency {
    Object(Kind, Key),
    Indexed(Index),
    Workload(Key),
    Page(Key),
    Source(Source),
    GatewayApiVersion,
    /// What the gateways report of a pool, as the leader hears it.
    Load(PoolId),
    /// What the gateways have applied.
    Acknowledgements,
    /// Which gateways there are, and which of them are heard.
    Gateways,
    /// This gateway's slots in a pool, and whether it holds requests for it.
    LocalPool(PoolId),
}

pub(crate) struct View<'s> {
    store: &'s Store,
    pub now: Timestamp,
    dependencies: RefCell<BTreeSet<Dependency>>,
    requeue_at: Cell<Option<Timestamp>>,
    /// By the UID and the key of their object.
    policies: RefCell<BTreeMap<(String, Key), Rc<Policy>>>,
    /// How many bytes of rules the reconciler has compiled.
    pub compiled_bytes: Cell<usize>,
}

impl<'s> View<'s> {
    pub fn new(store: &'s Store, now: Timestamp) -> Self {
        let (dependencies, requeue_at, policies, compiled_bytes) = Default::default();
        Self { store, now, dependencies, requeue_at, policies, compiled_bytes }
    }

    pub fn settings(&self) -> &'s Settings {
        &self.store.settings
    }

    pub fn get<T: Stored>(&self, key: &Key) -> Option<&'s Arc<T>> {
        self.depend_on(Dependency::Object(T::KIND, key.clone()));
        T::unwrap(self.store.get(T::KIND, key)?)
    }

    /// The object called `name` in the namespace of `key`.
    pub fn sibling<T: Stored>(&self, key: &Key, name: &str) -> Option<&'s Arc<T>> {
        self.get(&Key::new(&key.namespace, name))
    }

    pub fn by_index<T: Stored>(&self, index: Index) -> Vec<&'s Arc<T>> {
        let objects = self.store.by_index(&index).filter_map(|key| T::unwrap(self.store.get(T::KIND, key)?));
        let objects = objects.collect();
        self.depend_on(Dependency::Indexed(index));
        objects
    }

    /// Whether a linked object passes `test`. While one does, the others do not matter, and are not watched.
    pub fn any_by_index<T: Stored>(&self, index: Index, test: impl Fn(&T) -> bool) -> bool {
        let passes =
            |key: &&Key| self.store.get(T::KIND, key).and_then(T::unwrap).is_some_and(|object| test(object));
        let found = self.store.by_index(&index).find(passes);
        self.depend_on(
            found.map_or(Dependency::Indexed(index), |key| Dependency::Object(T::KIND, key.clone())),
        );
        found.is_some()
    }

    /// A stored object's nginx annotations, read once however many paths lead to it.
    pub fn policy(&self, meta: &ObjectMeta) -> Rc<Policy> {
        let Some(uid) = meta.uid.clone() else { return Rc::new(Policy::of(meta)) };
        self.policies
            .borrow_mut()
            .entry((uid, Key::of(meta)))
            .or_insert_with(|| Rc::new(Policy::of(meta)))
            .clone()
    }

    pub fn workload(&self, key: &Key) -> Option<&'s Workload> {
        self.depend_on(Dependency::Workload(key.clone()));
        self.store.workloads.get(key)
    }

    pub fn page(&self, key: &Key) -> Option<&'s Result<(), PageError>> {
        self.depend_on(Dependency::Page(key.clone()));
        self.store.pages.get(key)
    }

    /// `None` until the back end, which is asked for it because of this very call, has answered.
    pub fn secret_data(&self, source: &Source) -> Option<&'s Material> {
        self.depend_on(Dependency::Source(source.clone()));
        self.store.sources.get(source)?.as_ref()
    }

    /// The Kubernetes Service of the gateways' internal listeners; `None` without a cluster.
    pub fn internal_service(&self) -> Option<&'s Key> {
        self.store.internal_service.as_ref()
    }

    /// The release that Gateway API's definitions state, once they have been seen.
    pub fn gateway_api_version(&self) -> Option<&'s str> {
        self.depend_on(Dependency::GatewayApiVersion);
        self.store.gateway_api_version.as_deref()
    }

    /// The keys that [`Self::by_index`] would look up.
    pub fn keys_by_index(&self, index: Index) -> Vec<&'s Key> {
        let keys = self.store.by_index(&index).collect();
        self.depend_on(Dependency::Indexed(index));
        keys
    }

    /// Whether `wait` has gone by since `start`.
    pub fn has_elapsed(&self, start: Timestamp, wait: Duration) -> bool {
        let deadline = after(start, wait);
        if deadline > self.now {
            self.requeue_at
                .set(Some(self.requeue_at.get().map_or(deadline, |requeue_at| requeue_at.min(deadline))));
        }
        deadline <= self.now
    }

    pub fn depend_on(&self, dependency: Dependency) {
        self.dependencies.borrow_mut().insert(dependency);
    }

    /// What was read, and the first deadline that has not passed.
    pub fn finish(self) -> (BTreeSet<Dependency>, Option<Timestamp>) {
        (self.dependencies.into_inner(), self.requeue_at.get())
    }
}
