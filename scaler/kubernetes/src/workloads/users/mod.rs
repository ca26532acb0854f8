//! Scales the existing Deployments and StatefulSets that Services name as their `scale-target`. Only their `/scale`
//! subresource is ever written.
//!
//! These workloads have no label of ours to select by. So each namespace that has one is watched in full, and other
//! namespaces are not watched.

mod space;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tidegate_api::scaled::{self, ScaleTarget};
use tidegate_api::{Key, KubeService};
use tidegate_core::{Observation, WriteError};
use tidegate_scaler::Observer;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::space::{Claim, FIELD_MANAGER, Space};
use super::Workloads;
use super::actions::{self, Marking, TRIES, scale_version};
use super::pods::Diagnoses;
use super::scaled_objects::ScalingToZero;
use crate::errors::write_error;
use crate::mirror::{self, Change};

/// A handle on the workloads of all Services that name a `scale-target`.
#[derive(Clone)]
pub struct UsersWorkloads {
    client: Client,
    observer: Observer,
    scaling_to_zero: watch::Receiver<ScalingToZero>,
    /// By namespace.
    spaces: Arc<Mutex<BTreeMap<String, Watched>>>,
}

/// One namespace. Dropping it ends its tasks.
struct Watched {
    space: Space,
    diagnoses: Diagnoses,
    _watches: JoinSet<()>,
}

impl UsersWorkloads {
    /// `revisions` already polls KEDA's ScaledObjects, so its result is shared.
    pub fn new(client: Client, observer: Observer, revisions: &Workloads) -> Self {
        Self {
            client,
            observer,
            scaling_to_zero: revisions.scaling_to_zero.subscribe(),
            spaces: Arc::default(),
        }
    }

    /// Records the current state of a Kubernetes Service. `None` means that it was deleted.
    pub fn service(&self, key: &Key, service: Option<&KubeService>) {
        let claim = service.and_then(|service| {
            Some(Claim {
                created: service.metadata.creation_timestamp.clone(),
                target: ScaleTarget::current(service)?,
            })
        });
        if claim.is_some() {
            self.spaces.lock().entry(key.namespace.clone()).or_insert_with(|| self.watch(&key.namespace));
        }
        self.change(&key.namespace, |space| space.set_service(&key.name, claim));
        self.spaces.lock().retain(|_, watched| !watched.space.is_unused());
    }

    /// Waits until the workload of each Service so far has been observed.
    pub async fn synced(&self) {
        while !self.spaces.lock().values().all(|watched| watched.space.is_listed()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Sets the replica count, unless the workload is no longer at `version`.
    pub async fn scale(&self, service: &Key, replicas: u32, version: &str) -> Result<(), WriteError> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        for _ in 0..TRIES {
            let (api, name, resource_version) = self.still_at(service, version).await?;
            let scale = actions::scale(&name, resource_version, replicas);
            match api.replace_scale(&name, &params, &scale).await.map_err(write_error) {
                Ok(_) => return Ok(()),
                Err(WriteError::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        Err(WriteError::Conflict)
    }

    /// Sets or clears a pod's drain mark. Clearing changes the scale version only in this scaler's memory, because we
    /// may not annotate the user's workload.
    pub async fn mark(&self, service: &Key, marking: Marking<'_>, version: &str) -> Result<(), WriteError> {
        let fence = async {
            self.still_at(service, version).await?;
            self.change(&service.namespace, |space| space.cancel_drain(&service.name));
            Ok(())
        };
        marking.write(&self.client, &service.namespace, fence).await
    }

    /// Returns the workload's API, name and `resourceVersion`. Fails with a conflict unless its scale is still at
    /// `version`.
    async fn still_at(
        &self,
        service: &Key,
        version: &str,
    ) -> Result<(Api<DynamicObject>, String, Option<String>), WriteError> {
        let known = self
            .spaces
            .lock()
            .get(&service.namespace)
            .and_then(|watched| watched.space.target_at(&service.name, version));
        let (target, stored) = known.ok_or(WriteError::Conflict)?;
        let resource = if target.is_stateful {
            ApiResource::erase::<StatefulSet>(&())
        } else {
            ApiResource::erase::<Deployment>(&())
        };
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &service.namespace, &resource);
        let meta = api.get_metadata(&target.name).await.map_err(write_error)?.metadata;
        (scale_version(&meta) == stored)
            .then_some((api, target.name, meta.resource_version))
            .ok_or(WriteError::Conflict)
    }

    fn watch(&self, namespace: &str) -> Watched {
        let mut watches = JoinSet::new();
        watches.spawn(self.clone().follow(namespace.into(), Space::set_deployment));
        watches.spawn(self.clone().follow(namespace.into(), Space::set_stateful_set));
        watches.spawn(self.clone().follow(namespace.into(), Space::set_autoscaler));
        watches.spawn(self.clone().follow(namespace.into(), Space::set_pod));
        watches.spawn(self.clone().follow_scaled_objects(namespace.into()));
        Watched { space: Space::default(), diagnoses: Diagnoses::default(), _watches: watches }
    }

    async fn follow_scaled_objects(mut self, namespace: String) {
        self.scaling_to_zero.mark_changed();
        while self.scaling_to_zero.changed().await.is_ok() {
            let found = self.scaling_to_zero.borrow_and_update().get(&namespace).cloned();
            self.change(&namespace, |space| space.set_scaling_to_zero(found.unwrap_or_default()));
        }
    }

    async fn follow<K>(self, namespace: String, set: fn(&mut Space, String, Option<K>))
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
            self.change(&namespace, |space| match change {
                Change::Put(object) => set(space, Key::from_meta(object.meta()).name, Some(object)),
                Change::Gone(key) => set(space, key.name, None),
                Change::Listed => space.listed(&what),
            });
        };
        mirror::run(&format!("the {what} of {namespace}"), api, watcher::Config::default(), apply).await;
    }

    /// Applies `edit` to a namespace's state, and reports the workloads that changed to the engine.
    fn change(&self, namespace: &str, edit: impl FnOnce(&mut Space)) {
        let mut spaces = self.spaces.lock();
        let Some(Watched { space, diagnoses, .. }) = spaces.get_mut(namespace) else { return };
        edit(space);
        self.update_diagnoses(namespace, space, diagnoses);
        for (service, workload) in space.take_changes() {
            self.observer.observe(Observation::Workload(
                scaled::virtual_revision(&Key::new(namespace, service)),
                workload,
            ));
        }
    }

    fn update_diagnoses(&self, namespace: &str, space: &Space, diagnoses: &mut Diagnoses) {
        let (handle, own_namespace) = (self.clone(), namespace.to_owned());
        diagnoses.update(&self.client, namespace, space.pods_in_question(), move |pod, id, diagnosis| {
            handle.change(&own_namespace, |space| space.diagnose(&pod, &id, diagnosis));
        });
    }
}
