//! The last observed state of every object and workload, and the links between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidegate_api::pages::PageError;
use tidegate_api::{Key, Kind, Object, Settings, dependencies, keys};

use crate::Workload;
use crate::objects::{controller, host_of};

#[derive(Debug, Default)]
pub(crate) struct World {
    pub settings: Arc<Settings>,
    pub workloads: BTreeMap<Key, Workload>,
    /// Whether each named ConfigMap makes a page. The pages themselves are in the feed.
    pub pages: BTreeMap<Key, Result<(), PageError>>,
    objects: BTreeMap<Kind, BTreeMap<Key, Object>>,
    links: BTreeMap<Link, BTreeSet<Key>>,
}

/// A way to find objects other than by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Link {
    /// The Revisions of a Configuration.
    RevisionOf(Key),
    /// The Routes whose spec or status names a Configuration or a Revision.
    RouteTo(Kind, Key),
    /// The Routes that serve a host.
    RouteAt(String),
    /// The Kubernetes Services of a Route.
    AliasOf(Key),
    /// The Services that name a Service as their dependency.
    WakesWith(Key),
}

impl World {
    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.objects.get(&kind)?.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = (Kind, &Key)> {
        self.objects.iter().flat_map(|(kind, objects)| objects.keys().map(|key| (*kind, key)))
    }

    pub fn linked(&self, link: &Link) -> impl Iterator<Item = &Key> + use<'_> {
        self.links.get(link).into_iter().flatten()
    }

    /// Stores or removes an object, and returns the links that it had or has.
    pub fn set(&mut self, kind: Kind, key: &Key, object: Option<Object>) -> Vec<Link> {
        let objects = self.objects.entry(kind).or_default();
        let mut touched = objects.remove(key).map(|old| links_of(&old)).unwrap_or_default();
        for link in &touched {
            if self.links.get_mut(link).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.links.remove(link);
            }
        }
        if let Some(object) = object {
            for link in links_of(&object) {
                self.links.entry(link.clone()).or_default().insert(key.clone());
                touched.push(link);
            }
            objects.insert(key.clone(), object);
        }
        touched
    }
}

fn links_of(object: &Object) -> Vec<Link> {
    let meta = object.meta();
    let beside = |name: &str| Key::new(meta.namespace.clone().unwrap_or_default(), name);
    match object {
        Object::Service(_) => {
            dependencies::of(meta).into_iter().map(|name| Link::WakesWith(beside(name))).collect()
        }
        Object::Revision(_) => {
            Vec::from_iter(keys::label(meta, keys::CONFIGURATION).map(|name| Link::RevisionOf(beside(name))))
        }
        Object::KubeService(_) => {
            Vec::from_iter(controller(meta, Kind::Route).map(|owner| Link::AliasOf(beside(&owner.name))))
        }
        Object::Route(route) => {
            let served = route.status.iter().flat_map(|status| &status.traffic);
            let targets = route.spec.traffic.iter().chain(served.clone()).flat_map(|target| {
                let to = |kind, name: &Option<String>| Some(Link::RouteTo(kind, beside(name.as_ref()?)));
                [
                    to(Kind::Revision, &target.revision_name),
                    to(Kind::Configuration, &target.configuration_name),
                ]
            });
            let urls = route.status.iter().map(|status| &status.url).chain(served.map(|target| &target.url));
            let hosts = urls.flatten().map(|url| Link::RouteAt(host_of(url).to_owned()));
            targets.flatten().chain(hosts).collect()
        }
        _ => Vec::new(),
    }
}

/// A type of which the world holds objects.
pub(crate) trait Stored: Sized {
    const KIND: Kind;

    fn unwrap(object: &Object) -> Option<&Arc<Self>>;
}

macro_rules! stored {
    ($($kind:ident),+) => {$(
        impl Stored for tidegate_api::$kind {
            const KIND: Kind = Kind::$kind;

            fn unwrap(object: &Object) -> Option<&Arc<Self>> {
                if let Object::$kind(object) = object { Some(object) } else { None }
            }
        }
    )+};
}

stored!(Service, Configuration, Revision, Route, DomainMapping, ClusterDomainClaim, KubeService);
