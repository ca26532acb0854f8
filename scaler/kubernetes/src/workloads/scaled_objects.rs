//! Finds the workloads that KEDA scales to zero.
//!
//! KEDA does not know about our requests. Whenever no trigger is active, it removes the last pod at its next poll,
//! and applies no cooldown to a pod that it did not start itself. That conflict is reported in the workload's
//! conditions.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client};
use tidegate_api::keys;
use tidegate_api::scaled::ScaleTarget;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::keda;

/// As often as KEDA polls by default. Tidegate's role may list ScaledObjects, but not watch them.
const POLL_INTERVAL: Duration = Duration::from_secs(30);
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// A small page size limits the memory that a listing takes.
const PAGE_SIZE: u32 = 100;
/// Annotations that keep KEDA from removing the last pod while they are true.
const KEEP_LAST_POD: &[&str] =
    &[keda::PAUSED, "autoscaling.keda.sh/paused-scale-in", "autoscaling.keda.sh/force-activation"];

/// The name of the ScaledObject that scales a workload to zero, by namespace and workload.
pub(super) type ScalingToZero = BTreeMap<String, BTreeMap<ScaleTarget, String>>;

/// Keeps `found` up to date, and never returns. The last listing stays in force while the API server is unreachable.
pub(super) async fn poll(client: Client, found: watch::Sender<ScalingToZero>) {
    let api = Api::all_with(client, &keda::resource());
    loop {
        match timeout(LIST_TIMEOUT, list(&api)).await {
            Ok(Ok(listed)) if listed == *found.borrow() => {}
            Ok(Ok(listed)) => {
                found.send_replace(listed);
            }
            Ok(Err(error)) => warn!(%error, "cannot list KEDA's ScaledObjects, and will try again"),
            Err(_) => warn!("listing KEDA's ScaledObjects timed out, and will be tried again"),
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn list(api: &Api<DynamicObject>) -> kube::Result<ScalingToZero> {
    let (mut found, mut params) = (ScalingToZero::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page = match api.list(&params).await {
            // KEDA is not installed.
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(ScalingToZero::new()),
            other => other?,
        };
        for object in page.items.into_iter().filter(scales_to_zero) {
            if let Some(target) = keda::scale_target(&object) {
                let in_namespace = found.entry(object.metadata.namespace.unwrap_or_default()).or_default();
                in_namespace.insert(target, object.metadata.name.unwrap_or_default());
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(found);
        }
    }
}

fn scales_to_zero(object: &DynamicObject) -> bool {
    let annotation = |key| keys::annotation(&object.metadata, key);
    let is_true = |key| annotation(key).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
    let spec = &object.data["spec"];
    let when_idle = spec["idleReplicaCount"].as_i64().or(spec["minReplicaCount"].as_i64()).unwrap_or(0);
    when_idle == 0
        && !KEEP_LAST_POD.iter().copied().any(is_true)
        && annotation(keda::PAUSED_REPLICAS).is_none()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn conflicts(spec: Value, annotations: Value) -> bool {
        let object = json!({"metadata": {"annotations": annotations}, "spec": spec});
        scales_to_zero(&serde_json::from_value(object).unwrap())
    }

    #[test]
    fn a_minimum_or_an_idle_count_of_zero_conflicts_and_zero_is_the_default() {
        for spec in
            [json!({}), json!({"minReplicaCount": 0}), json!({"minReplicaCount": 2, "idleReplicaCount": 0})]
        {
            assert!(conflicts(spec, json!({})));
        }
        assert!(!conflicts(json!({"minReplicaCount": 1}), json!({})));
    }

    #[test]
    fn one_that_is_kept_from_scaling_in_does_not_conflict() {
        for key in KEEP_LAST_POD {
            assert!(!conflicts(json!({}), json!({*key: "true"})), "{key}");
            assert!(conflicts(json!({}), json!({*key: "false"})), "{key}");
        }
        assert!(!conflicts(json!({}), json!({keda::PAUSED_REPLICAS: "1"})));
    }
}
