//! Users' own workloads, scaled by an annotation on their Service.

use std::net::SocketAddr;

use futures::future::join_all;
use serde_json::json;

use crate::harness::{
    Ingress, Load, Namespace, PlainApp, assert_served, body, condition, request, system_object,
};

/// Deploys the app behind an Ingress, and waits until it sleeps.
async fn deploy_until_asleep(prefix: &str, app: &PlainApp) -> (Namespace, String) {
    let namespace = Namespace::new(prefix).await;
    let host = namespace.custom_host("wiki");
    namespace.apply(format!("{app}{}", Ingress::to(&host, "wiki"))).await;
    namespace.wait_responder(namespace.gateway, &host, "/", "wiki").await;
    namespace.wait_replicas(&app.target(), 0).await;
    (namespace, host)
}

#[tokio::test]
async fn a_deployment_and_a_stateful_set_sleep_wake_scale_stop_and_are_left_running() {
    join_all(["Deployment", "StatefulSet"].map(async |kind| {
        let app =
            PlainApp::new(kind, "wiki").with_scale_target().annotation("autoscaling.knative.dev/target", "2");
        let app = app.annotation("autoscaling.knative.dev/max-scale", "2");
        let (namespace, host) = deploy_until_asleep("existing", &app).await;
        let (target, get) =
            (app.target(), || namespace.send(request("GET", &host, "/").body(body("")).unwrap()));
        let template = namespace.object(&target).await["spec"]["template"].take();

        let load = Load::start(namespace.gateway, &host, "/?sleep=200", 8);
        namespace.wait_for(&target, |workload| workload["status"]["readyReplicas"] == 2).await;
        load.wait_served(50).await;
        let trickle = Load::start(namespace.gateway, &host, "/", 1);
        load.finish().await.assert_flawless();
        namespace.wait_for(&target, |workload| workload["status"]["replicas"] == 1).await;
        trickle.finish().await.assert_flawless();

        namespace.kubectl("annotate service wiki serving.knative.dev/stopped=true").await.assert_success();
        namespace.wait_replicas(&target, 0).await;
        assert_eq!(get().await.header("tidegate-reason"), Some("Stopped"));

        namespace
            .kubectl("annotate service wiki serving.knative.dev/stopped- tidegate.dev/scale-target-")
            .await
            .assert_success();
        namespace.wait_replicas(&target, 1).await;
        namespace.wait_responder(namespace.gateway, &host, "/", "wiki").await;
        assert_eq!(namespace.object(&target).await["spec"]["template"], template);
    }))
    .await;
}

#[tokio::test]
async fn a_caller_in_the_cluster_wakes_the_workload_through_its_tidegate_alias() {
    let (namespace, _) =
        deploy_until_asleep("inside", &PlainApp::deployment("wiki").with_scale_target()).await;
    let alias = namespace.object("service/wiki-tidegate").await;
    assert!(alias["spec"]["externalName"].as_str().unwrap().starts_with("tidegate-internal."));
    let internal = system_object("service/tidegate-internal").await;
    let internal = SocketAddr::new(internal["spec"]["clusterIP"].as_str().unwrap().parse().unwrap(), 80);
    let name = format!("wiki-tidegate.{}", namespace.name);
    namespace.wait_responder(namespace.gateway, &name, "/", "NoRoute").await;
    namespace.wait_responder(internal, &name, "/", "wiki").await;
}

#[tokio::test]
async fn under_an_hpa_tidegate_scales_only_between_zero_and_one() {
    let app =
        PlainApp::deployment("wiki").with_scale_target().annotation("autoscaling.knative.dev/target", "1");
    let (namespace, host) = deploy_until_asleep("owned", &app).await;
    namespace.kubectl("autoscale deployment wiki --min 1 --max 3").await.assert_success();
    assert_served(&namespace.send(request("GET", &host, "/").body(body("")).unwrap()).await);

    let load = Load::start(namespace.gateway, &host, "/?sleep=200", 8);
    load.wait_served(250).await;
    assert_eq!(namespace.object("deployment/wiki").await["spec"]["replicas"], 1, "the load asks for eight");
    load.finish().await.assert_flawless();
    namespace.wait_replicas("deployment/wiki", 0).await;
}

#[tokio::test]
async fn a_gitops_tool_is_reported_as_a_conflict_only_if_it_sets_the_replica_count() {
    let mut app = PlainApp::deployment("wiki").with_scale_target();
    let (namespace, _) = deploy_until_asleep("gitops", &app).await;
    let reconcile = async |app: &PlainApp| {
        namespace
            .kubectl_with("apply --server-side --force-conflicts --field-manager git-sync -f -", app)
            .await
            .text()
    };
    reconcile(&app).await;
    assert_eq!(namespace.object("deployment/wiki").await["spec"]["replicas"], 0);
    assert_eq!(condition(&namespace.object("service/wiki").await, "tidegate.dev/Ready")["status"], "True");

    app.workload["spec"]["replicas"] = json!(1);
    reconcile(&app).await;
    namespace.wait_replicas("deployment/wiki", 0).await;
    reconcile(&app).await;
    let conflict = |service: &serde_json::Value| condition(service, "tidegate.dev/ScaleContested");
    let service = namespace.wait_for("service/wiki", |service| conflict(service)["status"] == "True").await;
    assert!(conflict(&service)["message"].as_str().unwrap().contains("git-sync"));

    // A second app with the same window serves as a timer. By the time it has scaled to zero, the contested one
    // would have too, if Tidegate had not stopped scaling it.
    namespace.apply(PlainApp::deployment("clock").with_scale_target()).await;
    namespace.wait_replicas("deployment/clock", 0).await;
    let deployment = namespace.object("deployment/wiki --show-managed-fields").await;
    assert_eq!(deployment["spec"]["replicas"], 1);
    for object in [deployment, namespace.object("service/wiki --show-managed-fields").await] {
        let writes = object["metadata"]["managedFields"].as_array().unwrap().iter();
        let mut ours = writes.filter(|entry| entry["manager"].as_str().unwrap().contains("tidegate"));
        assert!(ours.all(|entry| entry["subresource"].is_string()), "{object:#}");
    }
}
