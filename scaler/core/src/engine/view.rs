//! A reconciler's only access to the store and the clock.
//!
//! The view records what the reconciler reads and which deadlines it checks. The work queue runs the reconciler again
//! when one of those changes or passes, so a reconciler cannot forget a watch or a requeue.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::nginx::Policy;
use tidegate_api::pages::PageError;
use tidegate_api::{Key, Kind, SecretData, Settings, Source};
use tidegate_proto::{EndpointId, PoolId};

use super::index::Index;
use super::plugin_cache::CachedPlugin;
use super::store::{Store, Stored};
use crate::model::{Paging, Workload};
use crate::time::after;

/// An input that a reconciler has read. The reconciler runs again when it changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dependency {
    Object(Kind, Key),
    Indexed(Index),
    Workload(Key),
    Paging(EndpointId),
    Page(Key),
    Source(Source),
    GatewayApiVersion,
    /// The gateways' reports on a pool, as the leader has received them.
    Load(PoolId),
    /// The routes, drain marks and slot grants that the gateways have acknowledged.
    Acknowledgements,
    /// Which gateways exist, and which of them are reporting.
    Gateways,
    /// The slots of this scaler's own gateway in a pool, and whether it has requests for that pool.
    LocalPool(PoolId),
}

pub(crate) struct View<'s> {
    store: &'s Store,
    pub now: Timestamp,
    dependencies: RefCell<BTreeSet<Dependency>>,
    requeue_at: Cell<Option<Timestamp>>,
    /// A cache of parsed nginx annotations, by the UID and the key of their object.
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

    /// Whether an object under `index` passes `test`. If one does, the reconciler depends on that object alone, so
    /// changes to the others do not run it again.
    pub fn any_by_index<T: Stored>(&self, index: Index, test: impl Fn(&T) -> bool) -> bool {
        let passes =
            |key: &&Key| self.store.get(T::KIND, key).and_then(T::unwrap).is_some_and(|object| test(object));
        let found = self.store.by_index(&index).find(passes);
        self.depend_on(
            found.map_or(Dependency::Indexed(index), |key| Dependency::Object(T::KIND, key.clone())),
        );
        found.is_some()
    }

    /// A stored object's nginx annotations. They are parsed once for each run, however many paths lead to the object.
    pub fn policy(&self, meta: &ObjectMeta) -> Rc<Policy> {
        let Some(uid) = meta.uid.clone() else { return Rc::new(Policy::from_meta(meta)) };
        self.policies
            .borrow_mut()
            .entry((uid, Key::from_meta(meta)))
            .or_insert_with(|| Rc::new(Policy::from_meta(meta)))
            .clone()
    }

    /// The outcome of validating a Plugin, or `None` if there is no such Plugin.
    pub fn plugin(&self, key: &Key) -> Option<&'s CachedPlugin> {
        self.depend_on(Dependency::Object(Kind::Plugin, key.clone()));
        self.store.plugin(key)
    }

    pub fn workload(&self, key: &Key) -> Option<&'s Workload> {
        self.depend_on(Dependency::Workload(key.clone()));
        self.store.workloads.get(key)
    }

    pub fn paging(&self, instance: &EndpointId) -> Option<&'s Paging> {
        self.depend_on(Dependency::Paging(instance.clone()));
        self.store.paging.get(instance)
    }

    pub fn page(&self, key: &Key) -> Option<&'s Result<(), PageError>> {
        self.depend_on(Dependency::Page(key.clone()));
        self.store.pages.get(key)
    }

    /// The data of a Secret or a ConfigMap. The first call makes the back end fetch and watch it, and the result is
    /// `None` until it has arrived.
    pub fn secret_data(&self, source: &Source) -> Option<&'s SecretData> {
        self.depend_on(Dependency::Source(source.clone()));
        self.store.sources.get(source)?.as_ref()
    }

    /// The Kubernetes Service of the gateways' internal listeners; `None` without a cluster.
    pub fn internal_service(&self) -> Option<&'s Key> {
        self.store.internal_service.as_ref()
    }

    /// Whether an object that is not in the store may exist all the same.
    pub fn is_partial(&self) -> bool {
        self.store.is_partial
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

    /// Whether `wait` has passed since `start`. If not, the reconciler runs again when it has.
    pub fn has_elapsed(&self, start: Timestamp, wait: Duration) -> bool {
        let deadline = after(start, wait);
        self.requeue(deadline);
        deadline <= self.now
    }

    /// Runs the reconciler again after `wait`, or sooner if something that it has read changes.
    pub fn requeue_after(&self, wait: Duration) {
        self.requeue(after(self.now, wait));
    }

    fn requeue(&self, deadline: Timestamp) {
        if deadline > self.now && self.requeue_at.get().is_none_or(|earliest| deadline < earliest) {
            self.requeue_at.set(Some(deadline));
        }
    }

    /// Runs the reconciler again when `dependency` changes. Reads through the view do this by themselves.
    pub fn depend_on(&self, dependency: Dependency) {
        self.dependencies.borrow_mut().insert(dependency);
    }

    /// Returns what the reconciler has read, and the earliest of its deadlines that is still ahead.
    pub fn finish(self) -> (BTreeSet<Dependency>, Option<Timestamp>) {
        (self.dependencies.into_inner(), self.requeue_at.get())
    }
}
