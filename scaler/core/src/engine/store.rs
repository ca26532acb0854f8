//! The last observed state of every object and workload, with the indexes over them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidegate_api::gateway::{
    BackendTlsPolicy, Gateway, GatewayClass, GrpcRoute, HttpRoute, ListenerSet, ReferenceGrant, TcpRoute,
    TlsRoute,
};
use tidegate_api::pages::PageError;
use tidegate_api::{
    ClusterDomainClaim, Configuration, DomainMapping, EndpointSlice, Ingress, IngressClass, Key, Kind,
    KubeService, Namespace, Object, Plugin, Revision, Route, SecretData, Service, Settings, Source,
};
use tidegate_proto::EndpointId;

use super::index::Index;
use super::plugin_cache::CachedPlugin;
use crate::model::{Paging, Workload};

/// Returns the indexes under which an object is listed.
type Indexer = fn(&Object) -> Vec<Index>;

#[derive(Debug)]
pub(crate) struct Store {
    pub settings: Arc<Settings>,
    pub workloads: BTreeMap<Key, Workload>,
    pub paging: BTreeMap<EndpointId, Paging>,
    /// Whether each ConfigMap that is named as a page holds a valid one. The translator keeps the pages themselves.
    pub pages: BTreeMap<Key, Result<(), PageError>>,
    /// The Secrets and ConfigMaps that some reconciler reads, each with its data once that has been fetched.
    pub sources: BTreeMap<Source, Option<SecretData>>,
    /// The Kubernetes Service of the gateways' internal listeners, if there is a cluster.
    pub internal_service: Option<Key>,
    /// The release that Gateway API's definitions state, once they have been seen.
    pub gateway_api_version: Option<String>,
    /// Set in a preview, whose objects may name others that only the cluster has.
    pub is_partial: bool,
    objects: BTreeMap<Kind, BTreeMap<Key, Object>>,
    /// Has an entry for each Plugin in `objects`.
    plugins: BTreeMap<Key, CachedPlugin>,
    /// Most indexes list one object, for which a set of their own would be several times too large.
    indexes: BTreeSet<(Index, Key)>,
    indexer: Indexer,
}

impl Store {
    pub fn new(indexer: Indexer) -> Self {
        Self {
            settings: Arc::default(),
            workloads: BTreeMap::new(),
            paging: BTreeMap::new(),
            pages: BTreeMap::new(),
            sources: BTreeMap::new(),
            internal_service: None,
            gateway_api_version: None,
            is_partial: false,
            objects: BTreeMap::new(),
            plugins: BTreeMap::new(),
            indexes: BTreeSet::new(),
            indexer,
        }
    }

    /// Replaces the settings. If they bring other plugin types, every Plugin is validated again.
    pub fn set_settings(&mut self, settings: Arc<Settings>) {
        let old = std::mem::replace(&mut self.settings, settings);
        if old.plugins.types != self.settings.plugins.types {
            for (key, plugin) in self.objects.get(&Kind::Plugin).cloned().unwrap_or_default() {
                self.set(Kind::Plugin, &key, Some(plugin));
            }
        }
    }

    pub fn plugin(&self, key: &Key) -> Option<&CachedPlugin> {
        self.plugins.get(key)
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.objects.get(&kind)?.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = (Kind, &Key)> {
        self.objects.iter().flat_map(|(kind, objects)| objects.keys().map(|key| (*kind, key)))
    }

    pub fn by_index(&self, index: &Index) -> impl Iterator<Item = &Key> + use<'_> {
        let first = (index.clone(), Key::default());
        self.indexes.range(&first..).take_while(move |(other, _)| *other == first.0).map(|(_, key)| key)
    }

    /// Stores or removes an object. Returns the index entries that listed it before or list it now.
    pub fn set(&mut self, kind: Kind, key: &Key, object: Option<Object>) -> Vec<Index> {
        let old = self.objects.entry(kind).or_default().remove(key);
        let mut touched = old.map(|old| self.indexes_for(key, &old)).unwrap_or_default();
        for index in &touched {
            self.indexes.remove(&(index.clone(), key.clone()));
        }
        if let Some(Object::Plugin(plugin)) = &object {
            self.plugins.insert(key.clone(), CachedPlugin::new(plugin, &self.settings));
        } else if kind == Kind::Plugin {
            self.plugins.remove(key);
        }
        if let Some(object) = object {
            for index in self.indexes_for(key, &object) {
                self.indexes.insert((index.clone(), key.clone()));
                touched.push(index);
            }
            self.objects.entry(kind).or_default().insert(key.clone(), object);
        }
        touched
    }

    /// Only a Plugin's type knows which Services its config names, so the indexer cannot list a Plugin.
    fn indexes_for(&self, key: &Key, object: &Object) -> Vec<Index> {
        if object.kind() != Kind::Plugin {
            return (self.indexer)(object);
        }
        let valid = self.plugins.get(key).and_then(|cached| cached.valid.as_ref().ok());
        let backends = valid.into_iter().flat_map(|valid| &valid.config.backends);
        backends
            .map(|backend| Index::RoutesByBackend(Kind::Plugin, Key::new(&key.namespace, &backend.name)))
            .collect()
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

stored!(EndpointSlice, Namespace, Ingress, IngressClass, Plugin);

stored!(GatewayClass, Gateway, ListenerSet, ReferenceGrant, BackendTlsPolicy);
stored!(HttpRoute, GrpcRoute, TcpRoute, TlsRoute);
