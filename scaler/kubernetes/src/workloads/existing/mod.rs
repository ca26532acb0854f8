//! Scales the existing workloads that Services name as their `scale-target`. Only their `/scale` subresource is ever
//! written.
//!
//! These workloads have no label of ours to select by. So each namespace that has one is watched in full, and other
//! namespaces are not watched.

mod other_kinds;
mod state;
mod target;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::api::{DynamicObject, PostParams};
use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tidegate_api::scaled::{self, ScaleTarget};
use tidegate_api::{Key, KubeService};
use tidegate_core::{Instance, Observation, WriteError};
use tidegate_scaler::{KeyedTasks, Observer};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::state::{Claim, NamespaceState};
use self::target::FIELD_MANAGER;
use super::Workloads;
use super::actions::{self, DrainMarkChange, MAX_SCALE_ATTEMPTS, scale_version};
use super::pods::Diagnoses;
use super::scaled_objects::ScalingToZero;
use crate::doze;
use crate::errors::write_error;
use crate::informer::{self, Change};

/// A handle on the workloads of all Services that name a `scale-target`.
#[derive(Clone)]
pub struct ExistingWorkloads {
    client: Client,
    observer: Observer,
    scaling_to_zero: watch::Receiver<ScalingToZero>,
    /// By namespace.
    namespaces: Arc<Mutex<BTreeMap<String, WatchedNamespace>>>,
}

/// One namespace. Dropping it ends its tasks.
struct WatchedNamespace {
    state: NamespaceState,
    diagnoses: Diagnoses,
    _watches: JoinSet<()>,
    other_kinds: KeyedTasks<ScaleTarget>,
}

impl ExistingWorkloads {
    /// `revisions` already polls KEDA's ScaledObjects, so its result is shared.
    pub fn new(client: Client, observer: Observer, revisions: &Workloads) -> Self {
        Self {
            client,
            observer,
            scaling_to_zero: revisions.scaling_to_zero.subscribe(),
            namespaces: Arc::default(),
        }
    }

    /// Records the current state of a Kubernetes Service. `None` means that it was deleted.
    pub fn service(&self, key: &Key, service: Option<&KubeService>) {
        let claim = service.and_then(Claim::from_service);
        if claim.is_some() {
            self.namespaces.lock().entry(key.namespace.clone()).or_insert_with(|| self.watch(&key.namespace));
        }
        self.update(&key.namespace, |state| {
            if claim.is_none() {
                for pod in state.shrunk_pods(&key.name) {
                    tokio::spawn(wake_abandoned(self.client.clone(), key.namespace.clone(), pod));
                }
            }
            state.set_service(&key.name, claim);
        });
        let mut namespaces = self.namespaces.lock();
        if let Some(watched) = namespaces.get_mut(&key.namespace) {
            self.watch_other_kinds(&key.namespace, watched);
        }
        namespaces.retain(|_, watched| !watched.state.is_unused());
    }

    /// Waits until the workload of each Service so far has been observed.
    pub async fn synced(&self) {
        while !self.namespaces.lock().values().all(|watched| watched.state.is_listed()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Sets the replica count, unless the workload is no longer at `version`.
    pub async fn scale(&self, service: &Key, replicas: u32, version: &str) -> Result<(), WriteError> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        for _ in 0..MAX_SCALE_ATTEMPTS {
            let (api, name, resource_version) = self.read_at_version(service, version).await?;
            let scale = actions::scale(&name, resource_version, replicas);
            match api.replace_scale(&name, &params, &scale).await.map_err(write_error) {
                Ok(_) => return Ok(()),
                Err(WriteError::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        Err(WriteError::Conflict)
    }

    /// Sets or clears a pod's drain mark.
    pub async fn mark(
        &self,
        service: &Key,
        mark_change: DrainMarkChange<'_>,
        version: &str,
    ) -> Result<(), WriteError> {
        mark_change.write(&self.client, &service.namespace, self.fence(service, version)).await
    }

    /// Changes the scale version only in this scaler's memory, because we may not annotate the user's workload.
    pub async fn fence(&self, service: &Key, version: &str) -> Result<(), WriteError> {
        self.read_at_version(service, version).await?;
        self.update(&service.namespace, |state| state.cancel_drain(&service.name));
        Ok(())
    }

    /// Returns the workload's API, name and `resourceVersion`. Fails with a conflict unless its scale is still at
    /// `version`.
    async fn read_at_version(
        &self,
        service: &Key,
        version: &str,
    ) -> Result<(Api<DynamicObject>, String, Option<String>), WriteError> {
        let known = self
            .namespaces
            .lock()
            .get(&service.namespace)
            .and_then(|watched| watched.state.target_at(&service.name, version));
        let (resource, name, stored) = known.ok_or(WriteError::Conflict)?;
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &service.namespace, &resource);
        let meta = api.get_metadata(&name).await.map_err(write_error)?.metadata;
        (scale_version(&meta) == stored)
            .then_some((api, name, meta.resource_version))
            .ok_or(WriteError::Conflict)
    }

    fn watch(&self, namespace: &str) -> WatchedNamespace {
        let mut watches = JoinSet::new();
        watches.spawn(self.clone().watch_kind(namespace.into(), NamespaceState::set_deployment));
        watches.spawn(self.clone().watch_kind(namespace.into(), NamespaceState::set_stateful_set));
        watches.spawn(self.clone().watch_kind(namespace.into(), NamespaceState::set_autoscaler));
        watches.spawn(self.clone().watch_kind(namespace.into(), NamespaceState::set_pod));
        watches.spawn(self.clone().watch_scaled_objects(namespace.into()));
        WatchedNamespace {
            state: NamespaceState::default(),
            diagnoses: Diagnoses::default(),
            _watches: watches,
            other_kinds: KeyedTasks::default(),
        }
    }

    /// Keeps one watch for each claimed workload that is neither a Deployment nor a StatefulSet.
    fn watch_other_kinds(&self, namespace: &str, watched: &mut WatchedNamespace) {
        watched.other_kinds.set(watched.state.claimed_of_other_kinds(), |named| {
            let (handle, own_namespace, own_name) = (self.clone(), namespace.to_owned(), named.clone());
            let report = move |target| {
                handle.update(&own_namespace, |state| state.set_of_other_kind(own_name.clone(), target));
            };
            other_kinds::watch(self.client.clone(), namespace.into(), named, report)
        });
    }

    async fn watch_scaled_objects(mut self, namespace: String) {
        self.scaling_to_zero.mark_changed();
        while self.scaling_to_zero.changed().await.is_ok() {
            let found = self.scaling_to_zero.borrow_and_update().get(&namespace).cloned();
            self.update(&namespace, |state| state.set_scaling_to_zero(found.unwrap_or_default()));
        }
    }

    async fn watch_kind<K>(self, namespace: String, set: fn(&mut NamespaceState, String, Option<K>))
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
            + Clone
            + DeserializeOwned
            + Debug
            + Send
            + 'static,
    {
        let (api, what) = (Api::<K>::namespaced(self.client.clone(), &namespace), K::plural(&()));
        let apply = |change: Change<K>| {
            self.update(&namespace, |state| match change {
                Change::Put(object) => set(state, Key::from_meta(object.meta()).name, Some(object)),
                Change::Gone(key) => set(state, key.name, None),
                Change::Listed => state.listed(&what),
            });
        };
        informer::run(&format!("the {what} of {namespace}"), api, watcher::Config::default(), apply).await;
    }

    /// Applies `edit` to a namespace's state, and reports the workloads that changed to the engine.
    fn update(&self, namespace: &str, edit: impl FnOnce(&mut NamespaceState)) {
        let mut namespaces = self.namespaces.lock();
        let Some(WatchedNamespace { state, diagnoses, .. }) = namespaces.get_mut(namespace) else { return };
        edit(state);
        self.update_diagnoses(namespace, state, diagnoses);
        for (service, workload) in state.take_changes() {
            self.observer.observe(Observation::Workload(
                scaled::virtual_revision(&Key::new(namespace, service)),
                workload,
            ));
        }
    }

    fn update_diagnoses(&self, namespace: &str, state: &NamespaceState, diagnoses: &mut Diagnoses) {
        let (handle, own_namespace) = (self.clone(), namespace.to_owned());
        diagnoses.update(&self.client, namespace, state.pods_to_diagnose(), move |pod, id, diagnosis| {
            handle.update(&own_namespace, |state| state.diagnose(&pod, &id, diagnosis));
        });
    }
}

/// Gives a pod its full size back after its Service was deleted, since the engine no longer knows of it. Every scaler
/// tries, and all but the first find nothing left to do.
async fn wake_abandoned(client: Client, namespace: String, pod: Instance) {
    let key = Key::new(namespace, pod.name);
    for _ in 0..MAX_SCALE_ATTEMPTS {
        if doze::write(&client, &key, &pod.id, None).await.is_ok() {
            return;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    tracing::debug!(pod = %key, "cannot wake a pod whose Service was deleted; it may be gone too");
}
