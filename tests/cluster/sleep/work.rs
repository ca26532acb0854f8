//! Busy checks, `wake-after`, `tidegate wake` and the trial of a changed template, on existing workloads.

use serde_json::json;

use crate::harness::{Ingress, Namespace, PlainApp, assert_served, condition, tidegate};

#[tokio::test]
async fn a_busy_pod_stays_until_its_work_is_done() {
    let namespace = Namespace::new("busy").await;
    namespace.kubectl("create secret generic wiki --from-literal token=sesame").await.assert_success();
    let env = json!([{"name": "K_REVISION", "value": "wiki"}, {"name": "APP_BUSY_TOKEN", "value": "sesame"}]);
    let app = (PlainApp::deployment("wiki").with_scale_target().container("env", env))
        .annotation("tidegate.dev/busy-path", "/busy")
        .annotation("tidegate.dev/busy-secret", "wiki")
        .annotation("tidegate.dev/no-wake-paths", "/busy/off");
    namespace.serve_wiki(&app).await;
    assert_eq!(namespace.get_wiki("/busy/on").await.status, 200);
    namespace.wait_why("wiki", "says at /busy that it is busy").await;
    assert_eq!(namespace.get_wiki("/busy/off").await.header("tidegate-reason"), None);
    namespace.wait_replicas("deployment/wiki", 0).await;
}

#[tokio::test]
async fn an_app_is_started_after_its_slow_database_which_can_also_be_woken_by_hand() {
    let namespace = Namespace::new("wake-after").await;
    let mut db = PlainApp::new("StatefulSet", "db").with_scale_target();
    db = db.container("env", json!([{"name": "APP_READY_DELAY_MS", "value": "3000"}]));
    let mut wiki =
        PlainApp::deployment("wiki").with_scale_target().annotation("tidegate.dev/wake-after", "db");
    for app in [&mut db, &mut wiki] {
        app.workload["spec"]["replicas"] = 0.into();
    }
    let host = namespace.custom_host("wiki");
    namespace.apply(format!("{db}{wiki}{}", Ingress::to(&host, "wiki"))).await;
    namespace.wait_reason("db", "Active", "NoTraffic").await;
    namespace.wait_responder(namespace.gateway, &host, "/", "wiki").await;
    let ready = condition(&namespace.object("pod/db-0").await, "Ready")["lastTransitionTime"].take();
    let created =
        namespace.object("pods -l app=wiki").await["items"][0]["metadata"]["creationTimestamp"].take();
    assert!(ready.as_str().unwrap() <= created.as_str().unwrap(), "ready at {ready}, created at {created}");

    namespace.wait_replicas("statefulset/db", 0).await;
    tidegate(&format!("wake db --for 1h -n {}", namespace.name)).await.assert_success();
    namespace.kubectl("exec db-0 -- true").await.assert_success();
    assert_eq!(namespace.object("deployment/wiki").await["spec"]["replicas"], 0);
}

#[tokio::test]
async fn a_changed_template_is_started_once_and_a_bad_image_is_found_without_a_visitor() {
    let namespace = Namespace::new("template").await;
    let app = PlainApp::deployment("wiki")
        .with_scale_target()
        .annotation("autoscaling.knative.dev/initial-scale", "1");
    namespace.serve_wiki(&app).await;
    let first = namespace.wait_reason("wiki", "TemplateTried", "TemplateTried").await;
    namespace.wait_replicas("deployment/wiki", 0).await;

    namespace
        .apply(app.clone().container("image", "dev.local/missing:1").container("imagePullPolicy", "Never"))
        .await;
    namespace.wait_reason("wiki", "Ready", "ErrImageNeverPull").await;
    namespace.apply(app.container("workingDir", "/tmp")).await;
    namespace.wait_reason("wiki", "Ready", "Ready").await;
    namespace.wait_reason("wiki", "Active", "NoTraffic").await;
    namespace.wait_replicas("deployment/wiki", 0).await;
    assert_ne!(namespace.wait_reason("wiki", "TemplateTried", "TemplateTried").await, first);
    assert_served(&namespace.get_wiki("/").await);
}
