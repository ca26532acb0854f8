//! The engine's writes to a workload: its replica count, a pod's drain mark, and the fence against late writes.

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

use super::pods::{DRAINING, drain_mark};
use super::{Workloads, render};
use crate::errors::write_error;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// Annotation: the scale version at which it was last fenced, as when a drain was cancelled.
pub(super) const DRAIN_CANCELLED: &str = "tidegate.dev/drain-cancelled";
/// How often a scale write is tried. A change of the Deployment's status alone also causes a conflict, and that one
/// is worth retrying.
pub(super) const MAX_SCALE_ATTEMPTS: usize = 5;

/// The last observed version of each Deployment. It saves a read before each scale write.
pub(super) type Versions = Arc<Mutex<BTreeMap<(Key, Tier), ObservedVersion>>>;

pub(super) struct ObservedVersion {
    pub scale_version: String,
    /// The latest `resourceVersion` that had this scale version.
    pub resource_version: Option<String>,
}

/// The version that a scale write is conditional on: the UID and the generation. Unlike `resourceVersion`, it does
/// not change when only the status does.
pub(super) fn scale_version(meta: &ObjectMeta) -> String {
    format!("{}/{}", meta.uid.as_deref().unwrap_or_default(), meta.generation.unwrap_or_default())
}

/// A change to a pod's drain mark.
pub struct DrainMarkChange<'a> {
    pub instance: &'a EndpointId,
    pub name: &'a str,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl DrainMarkChange<'_> {
    /// Patches the pod, unless its mark is no longer `from`.
    ///
    /// Before a mark is cleared, `fence` must make any pending scale-down fail. Otherwise that write could land
    /// afterwards and remove a pod that is serving again.
    pub(super) async fn write(
        self,
        client: &Client,
        namespace: &str,
        fence: impl Future<Output = Result<(), WriteError>>,
    ) -> Result<(), WriteError> {
        let api = Api::<Pod>::namespaced(client.clone(), namespace);
        let pod = api.get_metadata(self.name).await.map_err(write_error)?.metadata;
        if drain_mark(&pod) != self.from {
            return Err(WriteError::Conflict);
        }
        if self.to.is_none() {
            fence.await?;
        }
        // With the UID, the patch fails on a new pod of the same name. With the `resourceVersion`, it fails if the
        // mark has changed since the read above.
        let patch = Patch::Merge(json!({"metadata": {
            "uid": self.instance.as_str(),
            "resourceVersion": pod.resource_version,
            "annotations": {
                DRAINING: self.to.map(|since| since.to_string()),
                DELETION_COST: self.to.map(|mark| deletion_cost(mark).to_string()),
            },
        }}));
        api.patch_metadata(self.name, &PatchParams::default(), &patch).await.map_err(write_error)?;
        Ok(())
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
        let mut known = (self.versions.lock().get(&(revision.clone(), tier)))
            .filter(|observed| observed.scale_version == version)
            .and_then(|observed| observed.resource_version.clone());
        for _ in 0..MAX_SCALE_ATTEMPTS {
            let resource_version = match known.take() {
                Some(known) => Some(known),
                None => self.read_at_version(revision, tier, version).await?.resource_version,
            };
            let scale = scale(&name, resource_version, replicas);
            match api.replace_scale(&name, &PostParams::default(), &scale).await.map_err(write_error) {
                Ok(_) => return Ok(()),
                Err(WriteError::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        Err(WriteError::Conflict)
    }

    /// Sets or clears a pod's drain mark. Clearing fails if the scale is no longer at `version`, and otherwise makes
    /// any later scale write at `version` fail.
    pub async fn mark(
        &self,
        revision: &Key,
        tier: Tier,
        mark_change: DrainMarkChange<'_>,
        version: &str,
    ) -> Result<(), WriteError> {
        mark_change.write(&self.client, &revision.namespace, self.fence(revision, tier, version)).await
    }

    /// Raises the Deployment's generation by changing an annotation, which does not start a rollout.
    pub async fn fence(&self, revision: &Key, tier: Tier, version: &str) -> Result<(), WriteError> {
        let meta = self.read_at_version(revision, tier, version).await?;
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": meta.resource_version, "annotations": {DRAIN_CANCELLED: version}},
        }));
        let api = Api::<Deployment>::namespaced(self.client.clone(), &revision.namespace);
        let name = render::deployment_name(&revision.name, tier);
        api.patch_metadata(&name, &PatchParams::default(), &patch).await.map_err(write_error)?;
        Ok(())
    }

    /// Reads the Deployment's metadata, and fails with a conflict unless its scale is still at `version`.
    async fn read_at_version(
        &self,
        revision: &Key,
        tier: Tier,
        version: &str,
    ) -> Result<ObjectMeta, WriteError> {
        let api = Api::<Deployment>::namespaced(self.client.clone(), &revision.namespace);
        let meta = api
            .get_metadata(&render::deployment_name(&revision.name, tier))
            .await
            .map_err(write_error)?
            .metadata;
        if scale_version(&meta) == version { Ok(meta) } else { Err(WriteError::Conflict) }
    }
}
