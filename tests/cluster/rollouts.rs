//! Rollouts under load, on a node whose GPUs are all in use. An extended resource simulates them.

use serde_json::json;

use crate::harness::{
    App, Namespace, Reply, body, eventually, kubectl, open, request, tidegate, wait_gateways,
};

/// Gives the first node `count` of an extended resource that no other test uses.
pub async fn install_gpus(resource: &str, count: usize) {
    let node = kubectl("get nodes -o jsonpath={.items[0].metadata.name}").await.text();
    let patch = json!({"status": {"capacity": {resource: count.to_string()}}});
    kubectl(&format!("patch node {node} --subresource=status --type=merge -p {patch}"))
        .await
        .assert_success();
    eventually("the GPUs to be allocatable", async || {
        let node = kubectl(&format!("get node {node} -o json")).await.json();
        (node["status"]["allocatable"][resource].as_str() == Some(&count.to_string())).then_some(())
    })
    .await;
}

async fn roll_out_on_full_gpus(count: usize) {
    let resource = format!("example.com/gpu-of-{count}");
    let namespace = Namespace::new("gpus").await;
    install_gpus(&resource, count).await;
    let app = App::new()
        .scaling("min-scale", &count.to_string())
        .container("resources", json!({"limits": {resource: "1"}}))
        .service_annotation("tidegate.dev/rollout-surge", "0");
    let namespace = app.clone().deploy_in(namespace).await;
    let load = namespace.load("app", "/?sleep=50", 2);
    load.wait_served(10).await;

    namespace.apply(app.env("VERSION", "2")).await;
    for ready in 1..=count as u64 {
        namespace
            .wait_for("revision/app-00002", |revision| {
                revision["status"]["actualReplicas"].as_u64() >= Some(ready)
            })
            .await;
    }
    namespace.wait_ready("ksvc/app").await;
    load.wait_served_by("app-00002").await;
    load.finish().await.assert_flawless();
    let unschedulable = namespace.object("events --field-selector reason=FailedScheduling").await;
    assert_eq!(unschedulable["items"], json!([]), "no pod was made before its GPU was free");
}

#[tokio::test]
async fn four_pods_are_replaced_on_four_gpus() {
    roll_out_on_full_gpus(4).await;
}

#[tokio::test]
async fn two_pods_are_replaced_on_two_gpus() {
    roll_out_on_full_gpus(2).await;
}

#[tokio::test]
async fn one_pod_is_replaced_on_one_gpu_while_requests_are_held() {
    roll_out_on_full_gpus(1).await;
}

#[tokio::test]
async fn a_revision_that_only_fails_is_rolled_back_with_an_event_that_gives_the_figures() {
    let app = App::awake()
        .service_annotation("serving.knative.dev/rollout-duration", "20s")
        .service_annotation("tidegate.dev/rollback-error-rate", "5%");
    let namespace = app.clone().deploy("rollback").await;
    let load = namespace.load("app", "/", 4);
    load.wait_served(50).await;

    namespace.apply(app.env("APP_STATUS", "500")).await;
    assert_eq!(namespace.wait_condition("ksvc/app", "Ready", "False").await["reason"], "RolledBack");
    let event = eventually("the Event", async || {
        let events = namespace.object("events --field-selector reason=RolledBack").await;
        events["items"][0]["message"].as_str().map(str::to_owned)
    });
    assert!(event.await.contains("100.0%; the limit is 5.0%"));
    namespace.wait_for("revision/app-00002", |revision| revision["status"]["actualReplicas"] == 0).await;
    assert!(load.finish().await.failed.iter().all(|failure| failure.starts_with("500")));

    let after = namespace.load("app", "/", 4);
    after.wait_served(100).await;
    after.finish().await.assert_flawless();
}

#[tokio::test]
async fn a_visitor_sticks_on_every_gateway_and_a_rollback_returns_all_traffic() {
    let app = App::awake().service_annotation("tidegate.dev/sticky-split", "true");
    let namespace = app.clone().deploy("sticky").await;
    let mut canary = app.clone().env("VERSION", "2");
    canary.0["spec"]["traffic"] =
        json!([{"revisionName": "app-00001", "percent": 50}, {"latestRevision": true, "percent": 50}]);
    namespace.apply(&canary).await;
    namespace.wait_ready("ksvc/app").await;
    let (host, gateways) = (namespace.host("app"), wait_gateways(2).await);
    let revision = |reply: &Reply| reply.json()["env"]["K_REVISION"].as_str().unwrap().to_owned();
    let mut visitors = std::collections::BTreeMap::new();
    eventually("a visitor on each Revision", async || {
        let reply = gateways[0].get(&host, "/").await;
        visitors.insert(revision(&reply), reply.header("set-cookie")?.split(';').next()?.to_owned());
        (visitors.len() == 2).then_some(())
    })
    .await;
    let assert_served_by = async |only: Option<&str>| {
        for ((first, cookie), gateway) in
            visitors.iter().flat_map(|visitor| gateways.iter().map(move |pod| (visitor, pod)))
        {
            let visit = request("GET", &host, "/").header("cookie", cookie).body(body("")).unwrap();
            let reply = Reply::read(open(gateway.address(), visit).await.unwrap()).await;
            assert_eq!(revision(&reply), only.unwrap_or(first));
        }
    };
    assert_served_by(None).await;

    tidegate(&format!("rollback app -n {}", namespace.name)).await.assert_success();
    assert_served_by(Some("app-00001")).await;
    // This one has to edit the share that the Service gives by name.
    tidegate(&format!("rollback app --to app-00002 -n {}", namespace.name)).await.assert_success();
    assert_served_by(Some("app-00002")).await;
    namespace.apply(app.env("VERSION", "3")).await;
    namespace.wait_ready("ksvc/app").await;
    assert_served_by(Some("app-00003")).await;
}
