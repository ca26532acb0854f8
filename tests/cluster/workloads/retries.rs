//! Errors that the kubelet retries: callers stay held until that retry has failed.

use serde_json::{Value, json};

use super::{App, REVISION};
use crate::harness::{
    Ingress, Namespace, PlainApp, app_image, assert_served, body, condition, eventually, request,
};

#[tokio::test]
async fn a_caller_stays_held_through_one_failed_pull() {
    let namespace = App::asleep().container("image", "dev.local/absent:1").deploy("one-pull").await;
    let held = tokio::spawn(namespace.get("app", "/"));
    let is_about_the_pull = |reason: &Value| reason == "ErrImagePull" || reason == "ImagePullBackOff";
    namespace.wait_for(REVISION, |revision| is_about_the_pull(&condition(revision, "Ready")["reason"])).await;

    // A pod's image is the one field that can be changed so that the kubelet's next try succeeds.
    namespace.kubectl(&format!("set image pods --all *={}", app_image())).await.assert_success();
    assert_served(&held.await.unwrap());
}

#[tokio::test]
async fn a_config_error_of_no_known_cause_is_named_at_once_and_refuses_callers_after_the_retry() {
    let mut app = PlainApp::deployment("wiki").with_scale_target();
    let pod = &mut app.workload["spec"]["template"]["spec"];
    pod["volumes"] = json!([{"name": "v", "emptyDir": {}}]);
    pod["containers"][0]["volumeMounts"] =
        json!([{"name": "v", "mountPath": "/v", "subPathExpr": "$(UNSET)"}]);
    let namespace = Namespace::new("config-error").await;
    let host = namespace.custom_host("wiki");
    namespace.apply(format!("{app}{}", Ingress::to(&host, "wiki"))).await;

    let is_named =
        |service: &_| condition(service, "tidegate.dev/Ready")["reason"] == "CreateContainerConfigError";
    let service = namespace.wait_for("service/wiki", is_named).await;
    assert!(condition(&service, "tidegate.dev/StartFailed").is_null(), "{service:#}");
    let reply = eventually("the Ingress to be served", async || {
        let reply = namespace.send(request("GET", &host, "/").body(body("")).unwrap()).await;
        (reply.status != 404).then_some(reply)
    });
    assert_eq!(reply.await.header("tidegate-reason"), Some("StartFailed"));
}
