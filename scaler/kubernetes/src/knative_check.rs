//! Checks whether Knative's own controller or autoscalers are running. They and Tidegate would keep overwriting each
//! other's changes.

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client};
use tidegate_api::Key;

const KNATIVE_CONTROLLER: &str = "app.kubernetes.io/name=knative-serving,app.kubernetes.io/component in (controller,autoscaler,autoscaler-hpa)";

/// Returns one of those Deployments, unless there is none or all are scaled to zero.
pub(crate) async fn knative_controller(client: &Client) -> kube::Result<Option<Key>> {
    let deployments = Api::<Deployment>::all(client.clone());
    let found = deployments.list(&ListParams::default().labels(KNATIVE_CONTROLLER)).await?;
    let mut running = found
        .iter()
        .filter(|deployment| deployment.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0)));
    Ok(running.next().map(|deployment| Key::from_meta(&deployment.metadata)))
}
