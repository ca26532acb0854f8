//! Renders the desired Deployments and HorizontalPodAutoscaler of a Revision. It does no I/O.

mod hpa;
mod pod;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use kube::Resource;
use serde_json::{Value, json};
use tidegate_api::{Limits, Reserve, Revision, Settings, keys, names};
use tidegate_core::Tier;

pub(super) use self::hpa::hpa;
use super::images::PinnedImages;

type Strings = BTreeMap<String, String>;

/// Labels and annotations that change during a Revision's life. They are left off the pod template, where each change
/// would replace the pods.
const VOLATILE_LABELS: &[&str] = &[keys::ROUTE, keys::ROUTING_STATE];
const VOLATILE_ANNOTATIONS: &[&str] = &[
    keys::ROUTES,
    keys::ROUTING_STATE_MODIFIED,
    keys::NO_GC,
    keys::LAST_PINNED,
    keys::LAST_APPLIED,
    keys::STOPPED,
    keys::RESERVE,
    keys::RESERVE_REPLICAS,
];
const VOLATILE_PREFIXES: &[&str] = &[keys::AUTOSCALING_PREFIX, "tidegate.dev/"];

pub(super) fn deployment_name(revision: &str, tier: Tier) -> String {
    names::child(revision, if tier == Tier::Reserved { "-reserved" } else { "-deployment" })
}

/// The Deployment, without `replicas`.
pub(super) fn deployment(
    revision: &Revision,
    tier: Tier,
    images: &PinnedImages,
    settings: &Settings,
) -> Value {
    let mut pod_annotations = annotations(revision);
    if let Some(serving) = revision.spec.serving_container() {
        pod_annotations
            .entry("kubectl.kubernetes.io/default-container".into())
            .or_insert(serving.name.clone());
    }
    let (mut pod, mut pod_labels) = (pod::spec(revision, images, settings), labels(revision));
    let selector = if tier == Tier::Reserved { keys::RESERVED_FOR } else { keys::REVISION_UID };
    if let Some(reserve) = Reserve::from_meta(&revision.metadata).filter(|_| tier == Tier::Reserved) {
        reserve.shrink(&mut pod, revision.spec.serving_index());
        if let Some(uid) = pod_labels.remove(keys::REVISION_UID) {
            pod_labels.insert(selector.into(), uid);
        }
    }
    let deadline = Limits::resolve(revision, settings).progress_deadline.as_secs().clamp(1, i32::MAX as u64);
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(revision, &deployment_name(name(revision), tier)),
        "spec": {
            "selector": {"matchLabels": {selector: revision.metadata.uid}},
            "progressDeadlineSeconds": deadline,
            "revisionHistoryLimit": 0,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0}},
            "template": {
                "metadata": {"labels": pod_labels, "annotations": pod_annotations},
                "spec": pod,
            },
        },
    })
}

fn name(revision: &Revision) -> &str {
    revision.metadata.name.as_deref().unwrap_or_default()
}

fn metadata(revision: &Revision, name: &str) -> Value {
    let mut owner = json!(revision.controller_owner_ref(&()));
    owner["blockOwnerDeletion"] = true.into();
    json!({
        "name": name,
        "namespace": revision.metadata.namespace,
        "labels": labels(revision),
        "annotations": annotations(revision),
        "ownerReferences": [owner],
    })
}

fn labels(revision: &Revision) -> Strings {
    let mut labels = revision.metadata.labels.clone().unwrap_or_default();
    labels.retain(|key, _| !VOLATILE_LABELS.contains(&key.as_str()));
    labels.insert(keys::REVISION.into(), name(revision).into());
    labels.insert(keys::REVISION_UID.into(), revision.metadata.uid.clone().unwrap_or_default());
    labels.entry("app".into()).or_insert_with(|| name(revision).into());
    labels
}

fn annotations(revision: &Revision) -> Strings {
    let mut annotations = revision.metadata.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| {
        !VOLATILE_ANNOTATIONS.contains(&key.as_str())
            && !VOLATILE_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
    });
    annotations
}
