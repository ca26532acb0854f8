//! Looks for Knative's own controller and autoscalers. They would fight ours over every object.

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client};
use tidegate_api::Key;

const KNATIVE_CONTROLLER: &str = "app.kubernetes.io/name=knative-serving,app.kubernetes.io/component in (controller,autoscaler,autoscaler-hpa)";

/// One of their Deployments, unless there is none or all are scaled to zero.
pub(crate) async fn knative_controller(client: &Client) -> kube::Result<Option<Key>> {
    let deployments = Api::<Deployment>::all(client.clone());
    let found = deployments.list(&ListParams::default().labels(KNATIVE_CONTROLLER)).await?;
    let mut running = found.iter().filter(|it| it.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0)));
    Ok(running.next().map(|deployment| Key::from_meta(&deployment.metadata)))
}
