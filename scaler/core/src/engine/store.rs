//! The last observed state of every object and workload, with the indexes over them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidegate_api::gateway::{BackendTlsPolicy, Gateway, GatewayClass, GrpcRoute, HttpRoute, ReferenceGrant};
use tidegate_api::pages::PageError;
use tidegate_api::{
    ClusterDomainClaim, Configuration, DomainMapping, EndpointSlice, Ingress, IngressClass, Key, Kind,
    KubeService, Namespace, Object, Revision, Route, SecretData, Service, Settings, Source,
};

use super::index::Index;
use crate::model::Workload;

/// Returns the indexes under which an object is listed.
type Indexer = fn(&Object) -> Vec<Index>;

#[derive(Debug)]
pub(crate) struct Store {
    pub settings: Arc<Settings>,
    pub workloads: BTreeMap<Key, Workload>,
    /// Whether each ConfigMap that is named as a page holds a valid one. The translator keeps the pages themselves.
    pub pages: BTreeMap<Key, Result<(), PageError>>,
    /// The Secrets and ConfigMaps that some reconciler reads, each with its data once that has been fetched.
    pub sources: BTreeMap<Source, Option<SecretData>>,
    /// The Kubernetes Service of the gateways' internal listeners, if there is a cluster.
    pub internal_service: Option<Key>,
    /// The release that Gateway API's definitions state, once they have been seen.
    pub gateway_api_version: Option<String>,
    objects: BTreeMap<Kind, BTreeMap<Key, Object>>,
    indexes: BTreeMap<Index, BTreeSet<Key>>,
    indexer: Indexer,
}

impl Store {
    pub fn new(indexer: Indexer) -> Self {
        Self {
            settings: Arc::default(),
            workloads: BTreeMap::new(),
            pages: BTreeMap::new(),
            sources: BTreeMap::new(),
            internal_service: None,
            gateway_api_version: None,
            objects: BTreeMap::new(),
            indexes: BTreeMap::new(),
            indexer,
        }
    }
    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.objects.get(&kind)?.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = (Kind, &Key)> {
        self.objects.iter().flat_map(|(kind, objects)| objects.keys().map(|key| (*kind, key)))
    }

    pub fn by_index(&self, index: &Index) -> impl Iterator<Item = &Key> + use<'_> {
        self.indexes.get(index).into_iter().flatten()
    }

    /// Stores or removes an object. Returns the index entries that listed it before or list it now.
    pub fn set(&mut self, kind: Kind, key: &Key, object: Option<Object>) -> Vec<Index> {
        let objects = self.objects.entry(kind).or_default();
        let mut touched = objects.remove(key).map(|old| (self.indexer)(&old)).unwrap_or_default();
        for index in &touched {
            let Some(keys) = self.indexes.get_mut(index) else { continue };
            keys.remove(key);
            if keys.is_empty() {
                self.indexes.remove(index);
            }
        }
        if let Some(object) = object {
            for index in (self.indexer)(&object) {
                self.indexes.entry(index.clone()).or_default().insert(key.clone());
                touched.push(index);
            }
            objects.insert(key.clone(), object);
        }
        touched
    }
}

/// A resource type that the store holds, which lets a view return typed objects.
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
