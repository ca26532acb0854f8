//! The last observed state of every object and workload, and the links between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidegate_api::gateway::{BackendTlsPolicy, Gateway, GatewayClass, GrpcRoute, HttpRoute, ReferenceGrant};
use tidegate_api::pages::PageError;
use tidegate_api::{
    ClusterDomainClaim, Configuration, DomainMapping, EndpointSlice, Ingress, IngressClass, Key, Kind,
    KubeService, Material, Namespace, Object, Revision, Route, Service, Settings, Source,
};

use super::index::Link;
use crate::model::Workload;

/// Returns the indexes under which an object is listed.
type Indexer = fn(&Object) -> Vec<Link>;

#[derive(Debug)]
pub(crate) struct World {
    pub settings: Arc<Settings>,
    pub workloads: BTreeMap<Key, Workload>,
    /// Whether each named ConfigMap makes a page. The pages themselves are in the feed.
    pub pages: BTreeMap<Key, Result<(), PageError>>,
    /// The sources that some planner reads, each with what it holds once that is known.
    pub materials: BTreeMap<Source, Option<Material>>,
    /// The Kubernetes Service of the gateways' internal listeners, if there is a cluster.
    pub home: Option<Key>,
    /// The release that Gateway API's definitions state, once they have been seen.
    pub gateway_api_version: Option<String>,
    objects: BTreeMap<Kind, BTreeMap<Key, Object>>,
    links: BTreeMap<Link, BTreeSet<Key>>,
    indexer: Indexer,
}

impl World {
    pub fn new(indexer: Indexer) -> Self {
        Self {
            settings: Arc::default(),
            workloads: BTreeMap::new(),
            pages: BTreeMap::new(),
            materials: BTreeMap::new(),
            home: None,
            gateway_api_version: None,
            objects: BTreeMap::new(),
            links: BTreeMap::new(),
            indexer,
        }
    }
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
        let mut touched = objects.remove(key).map(|old| (self.indexer)(&old)).unwrap_or_default();
        for link in &touched {
            if self.links.get_mut(link).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.links.remove(link);
            }
        }
        if let Some(object) = object {
            for link in (self.indexer)(&object) {
                self.links.entry(link.clone()).or_default().insert(key.clone());
                touched.push(link);
            }
            objects.insert(key.clone(), object);
        }
        touched
    }
}

/// A type of which the world holds objects.
pub(crate) trait Stored: Sized {
    const KIND: Kind;

    fn unwrap(object: &Object) -> Option<&Arc<Self>>;
}

macro_rules! stored {
    ($($kind:ident),+) => {$(
        impl Stored for $kind {
            const KIND: Kind = Kind::$kind;

            fn unwrap(object: &Object) -> Option<&Arc<Self>> {
                if let Object::$kind(object) = object { Some(object) } else { None }
            }
        }
    )+};
}

stored!(Service, Configuration, Revision, Route, DomainMapping, ClusterDomainClaim, KubeService);

stored!(EndpointSlice, Namespace, Ingress, IngressClass);

stored!(GatewayClass, Gateway, HttpRoute, GrpcRoute, ReferenceGrant, BackendTlsPolicy);
