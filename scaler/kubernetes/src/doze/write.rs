//! Makes a pod doze or wake: its mark, and the resize that goes with it.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tidegate_api::Key;
use tidegate_core::{Doze, Obstacle, WriteError};
use tidegate_proto::EndpointId;

use super::record::{DOZING, RECORD, Record};
use crate::errors::write_error;

/// The pod's full size is stored before it shrinks, and forgotten only after it has grown back. So the write may fail
/// or be cut off at any step, and can simply be repeated. Each step requires the version that the last one left, so
/// that none can land after a later write's.
pub(crate) async fn write(
    client: &Client,
    pod: &Key,
    id: &EndpointId,
    doze: Option<Doze>,
) -> Result<(), WriteError> {
    let (api, name) = (Api::<Pod>::namespaced(client.clone(), &pod.namespace), &pod.name);
    let pod = api.get(name).await.map_err(write_error)?;
    if pod.metadata.uid.as_deref() != Some(id.as_str()) {
        return Err(WriteError::Conflict);
    }
    let mut record = Record::new(&pod, doze);
    let mut version = pod.metadata.resource_version.clone();
    if doze.is_some() {
        version = store(&api, name, version, Some(&record)).await?;
    }
    if let Some(spec) = record.resize_patch(&pod) {
        let patch = Patch::Strategic(json!({"metadata": {"resourceVersion": version}, "spec": spec}));
        match api.patch_subresource("resize", name, &PatchParams::default(), &patch).await {
            Ok(resized) => version = resized.metadata.resource_version,
            Err(error) => {
                record.refusal = Some(refusal(error, doze)?);
                return store(&api, name, version, Some(&record)).await.map(drop);
            }
        }
    }
    if doze.is_none() {
        store(&api, name, version, None).await?;
    }
    Ok(())
}

/// Stores or removes the record and the label, and returns the pod's new version.
async fn store(
    api: &Api<Pod>,
    name: &str,
    version: Option<String>,
    record: Option<&Record>,
) -> Result<Option<String>, WriteError> {
    let patch = Patch::Merge(json!({"metadata": {
        "resourceVersion": version,
        "labels": {DOZING: record.and_then(|record| record.doze).map(|_| "true")},
        "annotations": {RECORD: record.map(|record| json!(record).to_string())},
    }}));
    let stored = api.patch_metadata(name, &PatchParams::default(), &patch).await.map_err(write_error)?;
    Ok(stored.metadata.resource_version)
}

/// Tells a refusal of the resize from a failure that is worth repeating at once.
pub(super) fn refusal(error: kube::Error, doze: Option<Doze>) -> Result<Obstacle, WriteError> {
    // The pod was there a moment ago. If it has gone since, storing this refusal fails.
    if matches!(&error, kube::Error::Api(status) if status.code == 404) {
        let message =
            "Its requests cannot shrink, because the cluster cannot resize pods. That takes Kubernetes 1.33.";
        return Ok(Obstacle::new("ResizeUnsupported", message));
    }
    let what =
        if doze.is_some() { "Its pod cannot be resized" } else { "Its pod serves, but cannot grow back" };
    match write_error(error) {
        WriteError::Refused(why) => {
            Ok(Obstacle::new("ResizeRefused", format!("{what}. Kubernetes says: {why}")))
        }
        other => Err(other),
    }
}
