//! Pauses the KEDA ScaledObjects of stopped Revisions, and releases the ones that we paused.
//!
//! It uses KEDA's `paused` annotation, which freezes the replica count and leaves the scale-down to our drain.
//! `paused-replicas` would remove pods that still have requests. It lists instead of watching, because most clusters
//! have no KEDA.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tidegate_api::scaled::ScaleTarget;
use tidegate_api::{Class, ConditionStatus, Key, Revision, Scaling, Settings, keys};
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::scalable;

pub(super) const PAUSED: &str = "autoscaling.keda.sh/paused";
pub(super) const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";
/// Annotation: marks the pause as ours, and holds the value of [`PAUSED`] to restore.
const PAUSED_FROM: &str = "tidegate.dev/paused-from";
const UNSET: &str = "unset";

/// While anything is stopped, how often to look for ScaledObjects that were created or unpaused since.
const RESYNC_PERIOD: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const SWEEP_TIMEOUT: Duration = Duration::from_secs(60);

/// The Deployments that no other autoscaler may scale.
pub(super) type Stopped = BTreeSet<Key>;

/// Whether the Revision is stopped, and is scaled by another autoscaler. The `Stopped` condition is set whatever
/// caused the stop.
pub(super) fn must_pause(revision: &Revision, settings: &Settings) -> bool {
    let stopped = revision.status.as_ref().and_then(|status| status.common.condition("Stopped"));
    let class =
        || Scaling::resolve(&revision.metadata.annotations.clone().unwrap_or_default(), 0, settings).class;
    stopped.is_some_and(|stopped| stopped.status == ConditionStatus::True) && class() != Class::Kpa
}

/// Keeps the ScaledObjects in line with `stopped` while this scaler leads. `stopped` must already be complete, or a
/// ScaledObject would be released by mistake.
pub(super) async fn run(client: Client, mut stopped: Receiver<Stopped>, mut leading: Receiver<bool>) {
    loop {
        let wanted = stopped.borrow_and_update().clone();
        let mut next_sweep = None;
        if *leading.borrow_and_update() {
            next_sweep = match timeout(SWEEP_TIMEOUT, sweep(&client, &wanted)).await {
                Ok(true) => (!wanted.is_empty()).then_some(RESYNC_PERIOD),
                Ok(false) | Err(_) => Some(RETRY_DELAY),
            };
        }
        tokio::select! {
            Ok(()) = stopped.changed() => {}
            Ok(()) = leading.changed() => {}
            () = sleep(next_sweep.unwrap_or_default()), if next_sweep.is_some() => {}
            else => return,
        }
    }
}

/// Makes one pass, and returns whether every ScaledObject is now as it should be.
async fn sweep(client: &Client, stopped: &Stopped) -> bool {
    let resource = resource();
    let objects =
        match Api::<DynamicObject>::all_with(client.clone(), &resource).list(&ListParams::default()).await {
            Ok(objects) => objects,
            Err(kube::Error::Api(status)) if status.code == 404 => return true,
            Err(error) => {
                warn!(%error, "cannot list KEDA's ScaledObjects, and will try again");
                return false;
            }
        };
    let mut settled = true;
    for object in objects {
        let Some(annotations) = annotation_patch(&object, stopped) else { continue };
        let key = Key::from_meta(&object.metadata);
        let verb = if annotations[PAUSED_FROM].is_null() { "release" } else { "pause" };
        let metadata =
            json!({"resourceVersion": object.metadata.resource_version, "annotations": annotations});
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, &resource);
        match api
            .patch(&key.name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata})))
            .await
        {
            Ok(_) => info!("{verb}d the ScaledObject {key}"),
            Err(error) => {
                warn!(%error, "cannot {verb} the ScaledObject {key}, and will try again");
                settled = false;
            }
        }
    }
    settled
}

/// The annotations to patch, if any.
fn annotation_patch(object: &DynamicObject, stopped: &Stopped) -> Option<Value> {
    let annotation = |key| keys::annotation(&object.metadata, key);
    let must_pause = target(object).is_some_and(|deployment| stopped.contains(&deployment));
    let paused = annotation(PAUSED).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
    if !must_pause {
        let before = annotation(PAUSED_FROM)?;
        return Some(json!({PAUSED: (before != UNSET).then_some(before), PAUSED_FROM: null}));
    }
    (!paused && annotation(PAUSED_REPLICAS).is_none())
        .then(|| json!({PAUSED: "true", PAUSED_FROM: annotation(PAUSED).unwrap_or(UNSET)}))
}

pub(super) fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("keda.sh", "v1alpha1", "ScaledObject"))
}

/// The Deployment that it scales.
fn target(object: &DynamicObject) -> Option<Key> {
    let deployment =
        scale_target(object).filter(|target| *target == ScaleTarget::deployment(&target.name))?;
    Some(Key::new(object.metadata.namespace.as_deref()?, deployment.name))
}

/// The workload that it scales.
pub(super) fn scale_target(object: &DynamicObject) -> Option<ScaleTarget> {
    let target = &object.data["spec"]["scaleTargetRef"];
    let field = |name: &str| target[name].as_str().filter(|value| !value.is_empty());
    Some(scalable::referred_to(field("apiVersion"), field("kind").unwrap_or("Deployment"), field("name")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The annotations after each of a series of sweeps, for which the Deployment `a` is stopped or not.
    fn after(sweeps: &[bool], target: Value, annotations: &Value) -> Value {
        let metadata = json!({"name": "any", "namespace": "ns", "annotations": annotations});
        let mut object = json!({"metadata": metadata, "spec": {"scaleTargetRef": target}});
        for &is_stopped in sweeps {
            let stopped = Stopped::from_iter(is_stopped.then(|| Key::new("ns", "a")));
            if let Some(patch) = annotation_patch(&serde_json::from_value(object.clone()).unwrap(), &stopped)
            {
                json_patch::merge(&mut object["metadata"]["annotations"], &patch);
            }
        }
        object["metadata"]["annotations"].take()
    }

    #[test]
    fn a_resume_puts_back_what_was_there_before_the_stop() {
        for before in [json!({}), json!({PAUSED: "false", "team": "x"})] {
            assert_eq!(after(&[true, true], json!({"name": "a"}), &before)[PAUSED], "true");
            assert_eq!(after(&[true, true, false, false], json!({"name": "a"}), &before), before);
        }
    }

    #[test]
    fn a_pause_of_the_owners_is_neither_touched_nor_released() {
        for theirs in [json!({PAUSED: "true"}), json!({PAUSED_REPLICAS: "0"})] {
            assert_eq!(after(&[true], json!({"name": "a"}), &theirs), theirs);
            assert_eq!(after(&[true, false], json!({"name": "a"}), &theirs), theirs);
        }
    }

    #[test]
    fn a_pause_that_is_removed_during_the_stop_comes_back() {
        assert_eq!(after(&[true], json!({"name": "a"}), &json!({PAUSED_FROM: UNSET}))[PAUSED], "true");
    }

    #[test]
    fn only_that_very_deployment_counts_as_the_target() {
        for other in [json!({"name": "b"}), json!({"name": "a", "kind": "StatefulSet"}), json!(7)] {
            assert_eq!(after(&[true], other, &json!({})), json!({}));
        }
        let spelt_out = json!({"name": "a", "kind": "Deployment", "apiVersion": "apps/v1"});
        assert_eq!(after(&[true], spelt_out, &json!({}))[PAUSED], "true");
    }
}
