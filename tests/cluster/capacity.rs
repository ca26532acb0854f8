//! A capacity group on a node with one GPU, which an extended resource stands in for.

use serde_json::json;

use crate::harness::{
    App, Ingress, Namespace, PlainApp, SYSTEM_NAMESPACE, assert_served, deploy_tidegate, eventually, kubectl,
    wait_gateways, wait_leader_and_follower,
};
use crate::rollouts::install_gpus;

const GPU: &str = "example.com/shared-gpu";
const GROUP: &str = "tidegate.dev/capacity-group";

#[tokio::test]
async fn a_knative_service_and_a_deployment_take_turns_through_a_change_of_leader() {
    let namespace = Namespace::exclusive("capacity").await;
    install_gpus(GPU, 1).await;
    let group = json!({"units": 1, "max-wait": "3s", "namespaces": [namespace.name]});
    deploy_tidegate(&format!("--set-json settings.capacity-groups.gpu={group}")).await;
    let resources = json!({"limits": {GPU: "1"}});
    let app = App::asleep().container("resources", resources.clone()).service_annotation(GROUP, "gpu");
    eventually("the group to be known", async || {
        namespace.kubectl_with("apply -f -", &app).await.is_success.then_some(())
    })
    .await;
    let mut plain = PlainApp::deployment("plain").container("resources", resources);
    plain.workload["spec"]["replicas"] = 0.into();
    plain.workload["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
    let host = namespace.custom_host("plain");
    namespace.apply(plain.with_scale_target().annotation(GROUP, "gpu")).await;
    namespace.apply(Ingress::to(&host, "plain")).await;
    namespace.wait_ready("ksvc/app").await;
    namespace.wait_responder(namespace.gateway, &host, "/", "plain").await;

    let pods = wait_gateways(2).await;
    let (leader, follower) = wait_leader_and_follower(&pods).await;
    let running = tokio::spawn(follower.get(&host, "/?sleep=12000"));
    namespace.wait_why("plain", "1 running").await;
    let held = tokio::spawn(follower.get(&namespace.host("app"), "/"));
    let why = namespace.wait_why("app", "capacity group gpu, held by plain").await;
    assert!(why.contains("app is waiting"), "{why}");
    kubectl(&format!("-n {SYSTEM_NAMESPACE} delete pod {} --wait=false", leader.name)).await.assert_success();
    assert_served(&running.await.unwrap());
    assert_served(&held.await.unwrap());
    assert_served(&follower.get(&host, "/").await);

    let unschedulable = namespace.object("events --field-selector reason=FailedScheduling").await;
    assert_eq!(unschedulable["items"], json!([]), "no pod was made before its GPU was free");
    deploy_tidegate("").await;
}
