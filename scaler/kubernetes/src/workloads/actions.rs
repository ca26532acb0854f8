//! The core's two writes to a workload: its replica count, and a pod's drain mark.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::json;
use tidegate_api::Key;
use tidegate_core::{Tier, WriteError, deletion_cost};
use tidegate_proto::EndpointId;

use super::pods::{DRAINING, mark_of};
use super::{Workloads, render};
use crate::errors::write_error;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// Annotation: the scale version at which a drain was last cancelled.
pub(super) const DRAIN_CANCELLED: &str = "tidegate.dev/drain-cancelled";
/// How often a scale write is tried while only the Deployment's status keeps changing.
pub(super) const TRIES: usize = 5;

/// Each Deployment's scale version, with the latest `resourceVersion` that was seen to have it.
pub(super) type Versions = Arc<Mutex<BTreeMap<(Key, Tier), (String, Option<String>)>>>;

/// Changes with a Deployment's spec, and unlike its `resourceVersion` not with its status.
pub(super) fn scale_version(meta: &ObjectMeta) -> String {
    format!("{}/{}", meta.uid.as_deref().unwrap_or_default(), meta.generation.unwrap_or_default())
}

/// A change to a pod's drain mark.
pub struct Marking<'a> {
    pub instance: &'a EndpointId,
    pub name: &'a str,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl Marking<'_> {
    /// `fence` runs before a mark is cleared.
    pub(super) async fn write(
        self,
        client: &Client,
        namespace: &str,
        fence: impl Future<Output = Result<(), WriteError>>,
    ) -> Result<(), WriteError> {
        let api = Api::<Pod>::namespaced(client.clone(), namespace);
        let pod = api.get_metadata(self.name).await.map_err(write_error)?.metadata;
        if mark_of(&pod) != self.from {
            return Err(WriteError::Conflict);
        }
        if self.to.is_none() {
            fence.await?;
        }
        // The UID keeps the patch off another pod of the same name, and the version off a later mark.
        let patch = Patch::Merge(json!({"metadata": {
            "uid": self.instance.as_str(),
            "resourceVersion": pod.resource_version,
            "annotations": {
                DRAINING: self.to.map(|since| since.to_string()),
                DELETION_COST: self.to.map(|mark| deletion_cost(mark).to_string()),
            },
        }}));
        api.patch_metadata(self.name, &PatchParams::default(), &patch).await.map(drop).map_err(write_error)
    }
}

/// The body of a write to `/scale`.
pub(super) fn scale(name: &str, resource_version: Option<String>, replicas: u32) -> Scale {
    Scale {
        metadata: ObjectMeta { name: Some(name.into()), resource_version, ..ObjectMeta::default() },
        spec: Some(ScaleSpec { replicas: Some(i32::try_from(replicas).unwrap_or(i32::MAX)) }),
        status: None,
    }
}

impl Workloads {
    /// Sets a Revision's replica count, unless its scale is no longer at `version`.
    pub async fn scale(
        &self,
        revision: &Key,
        tier: Tier,
        replicas: u32,
        version: &str,
    ) -> Result<(), WriteError> {
        let api = Api::<Deployment>::namespaced(self.client.clone(), &revision.namespace);
        let name = render::deployment_name(&revision.name, tier);
        let seen =
            self.versions.lock().get(&(revision.clone(), tier)).filter(|(seen, _)| seen == version).cloned();
        let mut known = seen.and_then(|(_, resource_version)| resource_version);
        for _ in 0..TRIES {
            let resource_version = match known.take() {
                Some(known) => Some(known),
                None => self.still_at(revision, tier, version).await?.resource_version,
            };
            let scale = scale(&name, resource_version, replicas);
            match api.replace_scale(&name, &PostParams::default(), &scale).await.map_err(write_error) {
                Err(WriteError::Conflict) => {}
                other => return other.map(drop),
            }
        }
        Err(WriteError::Conflict)
    }

    /// Sets a pod's drain mark, or clears it once no scale write at `version` has landed or still can.
    pub async fn mark(
        &self,
        revision: &Key,
        tier: Tier,
        marking: Marking<'_>,
        version: &str,
    ) -> Result<(), WriteError> {
        marking.write(&self.client, &revision.namespace, self.move_version_on(revision, tier, version)).await
    }

    /// A change to a Deployment's annotations raises its generation, and starts no rollout.
    async fn move_version_on(&self, revision: &Key, tier: Tier, version: &str) -> Result<(), WriteError> {
        let meta = self.still_at(revision, tier, version).await?;
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": meta.resource_version, "annotations": {DRAIN_CANCELLED: version}},
        }));
        let api = Api::<Deployment>::namespaced(self.client.clone(), &revision.namespace);
        let name = render::deployment_name(&revision.name, tier);
        api.patch_metadata(&name, &PatchParams::default(), &patch).await.map(drop).map_err(write_error)
    }

    async fn still_at(&self, revision: &Key, tier: Tier, version: &str) -> Result<ObjectMeta, WriteError> {
        let api = Api::<Deployment>::namespaced(self.client.clone(), &revision.namespace);
        let meta = api
            .get_metadata(&render::deployment_name(&revision.name, tier))
            .await
            .map_err(write_error)?
            .metadata;
        if scale_version(&meta) == version { Ok(meta) } else { Err(WriteError::Conflict) }
    }
}
