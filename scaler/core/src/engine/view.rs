//! A planner's only way to the world and the time.
//!
//! The view notes what the planner reads and which deadlines it checks. The engine runs the planner
//! again when one of those changes or passes, so no planner has to say what it depends on.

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

use super::index::Link;
use super::store::{Stored, World};
use crate::model::Workload;
use crate::time::after;

/// Something that can change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Object(Kind, Key),
    Linked(Link),
    Workload(Key),
    Page(Key),
    Material(Source),
    GatewayApiVersion,
    /// What the gateways report of a pool, as the leader hears it.
    Load(PoolId),
    /// What the gateways have applied.
    Acknowledgements,
    /// Which gateways there are, and which of them are heard.
    Fleet,
    /// This gateway's slots in a pool, and whether it holds requests for it.
    Share(PoolId),
}

pub(crate) struct View<'w> {
    world: &'w World,
    pub now: Timestamp,
    topics: RefCell<BTreeSet<Topic>>,
    alarm: Cell<Option<Timestamp>>,
    /// By the UID and the key of their object.
    policies: RefCell<BTreeMap<(String, Key), Rc<Policy>>>,
    /// How many bytes of rules the planner has compiled.
    pub compiled_bytes: Cell<usize>,
}

impl<'w> View<'w> {
    pub fn new(world: &'w World, now: Timestamp) -> Self {
        let (topics, alarm, policies, compiled_bytes) = Default::default();
        Self { world, now, topics, alarm, policies, compiled_bytes }
    }

    pub fn settings(&self) -> &'w Settings {
        &self.world.settings
    }

    pub fn get<T: Stored>(&self, key: &Key) -> Option<&'w Arc<T>> {
        self.watch(Topic::Object(T::KIND, key.clone()));
        T::unwrap(self.world.get(T::KIND, key)?)
    }

    /// The object called `name` in the namespace of `key`.
    pub fn beside<T: Stored>(&self, key: &Key, name: &str) -> Option<&'w Arc<T>> {
        self.get(&Key::new(&key.namespace, name))
    }

    pub fn linked<T: Stored>(&self, link: Link) -> Vec<&'w Arc<T>> {
        let objects = self.world.linked(&link).filter_map(|key| T::unwrap(self.world.get(T::KIND, key)?));
        let objects = objects.collect();
        self.watch(Topic::Linked(link));
        objects
    }

    /// Whether a linked object passes `test`. While one does, the others do not matter, and are not watched.
    pub fn any_linked<T: Stored>(&self, link: Link, test: impl Fn(&T) -> bool) -> bool {
        let passes = |key: &&Key| self.world.get(T::KIND, key).and_then(T::unwrap).is_some_and(|it| test(it));
        let found = self.world.linked(&link).find(passes);
        self.watch(found.map_or(Topic::Linked(link), |key| Topic::Object(T::KIND, key.clone())));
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

    pub fn workload(&self, key: &Key) -> Option<&'w Workload> {
        self.watch(Topic::Workload(key.clone()));
        self.world.workloads.get(key)
    }

    pub fn page(&self, key: &Key) -> Option<&'w Result<(), PageError>> {
        self.watch(Topic::Page(key.clone()));
        self.world.pages.get(key)
    }

    /// `None` until the back end, which is asked for it because of this very call, has answered.
    pub fn material(&self, source: &Source) -> Option<&'w Material> {
        self.watch(Topic::Material(source.clone()));
        self.world.materials.get(source)?.as_ref()
    }

    /// The Kubernetes Service of the gateways' internal listeners; `None` without a cluster.
    pub fn home(&self) -> Option<&'w Key> {
        self.world.home.as_ref()
    }

    /// The release that Gateway API's definitions state, once they have been seen.
    pub fn gateway_api_version(&self) -> Option<&'w str> {
        self.watch(Topic::GatewayApiVersion);
        self.world.gateway_api_version.as_deref()
    }

    /// The keys that [`Self::linked`] would look up.
    pub fn linked_keys(&self, link: Link) -> Vec<&'w Key> {
        let keys = self.world.linked(&link).collect();
        self.watch(Topic::Linked(link));
        keys
    }

    /// Whether `wait` has gone by since `start`.
    pub fn has_waited(&self, start: Timestamp, wait: Duration) -> bool {
        let deadline = after(start, wait);
        if deadline > self.now {
            self.alarm.set(Some(self.alarm.get().map_or(deadline, |alarm| alarm.min(deadline))));
        }
        deadline <= self.now
    }

    pub fn watch(&self, topic: Topic) {
        self.topics.borrow_mut().insert(topic);
    }

    /// What was read, and the first deadline that has not passed.
    pub fn finish(self) -> (BTreeSet<Topic>, Option<Timestamp>) {
        (self.topics.into_inner(), self.alarm.get())
    }
}
