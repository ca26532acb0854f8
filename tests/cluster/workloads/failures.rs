//! Starts that fail: their conditions, the response to callers, and recovery.

use serde_json::json;

use super::{App, REVISION, SERVICE, pod_of, wait_recovery, wait_replicas};
use crate::harness::{Namespace, app_image, body, condition, eventually, request};

const CREATE_SECRET: &str = "create secret generic key --from-literal TOKEN=t";

/// Waits until the Revision has failed for one of these reasons, and returns the message.
async fn wait_failure(namespace: &Namespace, reasons: &[&str]) -> String {
    let has_reason =
        |revision: &_| reasons.iter().any(|&reason| condition(revision, "Ready")["reason"] == reason);
    let ready = condition(&namespace.wait_for(REVISION, has_reason).await, "Ready");
    assert_eq!(ready["status"], "False");
    ready["message"].as_str().unwrap().to_owned()
}

async fn assert_refused(namespace: &Namespace) {
    let reply = namespace.get("app", "/").await;
    assert_eq!((reply.status.as_u16(), reply.header("tidegate-reason")), (503, Some("StartFailed")));
    assert!(reply.header("retry-after").is_some());
}

#[tokio::test]
async fn a_crash_is_reported_with_its_code_and_its_last_output() {
    let namespace = Namespace::new("crash").await;
    namespace.apply(App::new().container("command", json!(["sh", "-c", "echo no database; exit 5"]))).await;
    assert_eq!(wait_failure(&namespace, &["ExitCode5"]).await, "Container failed with: no database");
    namespace.wait_condition(SERVICE, "Ready", "False").await;
}

#[tokio::test]
async fn an_init_container_that_fails_fails_the_start() {
    let namespace = Namespace::new("init").await;
    let init = json!([{"image": app_image(), "command": ["sh", "-c", "echo no schema; exit 4"]}]);
    namespace.apply(App::new().spec("initContainers", init)).await;
    assert!(wait_failure(&namespace, &["ExitCode4"]).await.contains("no schema"));
}

#[tokio::test]
async fn a_revision_that_never_started_is_unverified_and_its_missing_image_refuses_the_first_caller() {
    let namespace = App::asleep().container("image", "dev.local/absent:1").deploy("no-image").await;
    assert!(namespace.object(REVISION).await["status"].to_string().contains("Unverified"));
    assert_refused(&namespace).await;
    assert!(
        wait_failure(&namespace, &["ErrImagePull", "ImagePullBackOff"]).await.contains("dev.local/absent:1")
    );
}

#[tokio::test]
async fn a_secret_lost_during_sleep_is_named_frees_the_pod_and_needs_no_redeploy() {
    let namespace = Namespace::new("lost").await;
    namespace.kubectl(CREATE_SECRET).await.assert_success();
    namespace.apply(App::new().container("envFrom", json!([{"secretRef": {"name": "key"}}]))).await;
    namespace.wait_ready(SERVICE).await;
    // The kubelet caches a Secret for as long as a pod uses it.
    eventually("sleep", async || (namespace.object("pods").await["items"] == json!([])).then_some(())).await;

    namespace.kubectl("delete secret key").await.assert_success();
    assert_refused(&namespace).await;
    assert!(wait_failure(&namespace, &["CreateContainerConfigError"]).await.contains("\"key\" not found"));
    wait_replicas(&namespace, 0).await;

    namespace.kubectl(CREATE_SECRET).await.assert_success();
    assert_eq!(wait_recovery(&namespace).await.json()["env"]["K_REVISION"], "app-00001");
    namespace.wait_ready(SERVICE).await;
}

#[tokio::test]
async fn a_volume_without_its_secret_is_named_and_recovers() {
    let app = App::asleep().spec("volumes", json!([{"name": "v", "secret": {"secretName": "key"}}]));
    let namespace =
        app.container("volumeMounts", json!([{"name": "v", "mountPath": "/v"}])).deploy("mount").await;
    assert_refused(&namespace).await;
    assert!(wait_failure(&namespace, &["FailedMount"]).await.contains("Secret \"key\" not found"));
    namespace.kubectl(CREATE_SECRET).await.assert_success();
    wait_recovery(&namespace).await;
}

#[tokio::test]
async fn an_exceeded_quota_is_named_and_recovers() {
    let namespace = App::asleep().deploy("quota").await;
    namespace.kubectl("create quota none --hard pods=0").await.assert_success();
    namespace.wait_for("quota/none", |quota| quota["status"]["used"]["pods"] == "0").await;
    assert_refused(&namespace).await;
    assert!(wait_failure(&namespace, &["FailedCreate"]).await.contains("exceeded quota"));
    namespace.kubectl("delete quota none").await.assert_success();
    wait_recovery(&namespace).await;
}

#[tokio::test]
async fn a_pod_that_waits_for_a_node_keeps_its_caller_held() {
    let app = App::asleep().container("resources", json!({"requests": {"cpu": "5000"}}));
    let namespace = app.annotation("tidegate.dev/hold-timeout", "10s").deploy("no-node").await;
    let held = tokio::spawn(namespace.get("app", "/"));
    assert!(wait_failure(&namespace, &["Unschedulable"]).await.contains("Insufficient cpu"));
    assert_eq!(held.await.unwrap().header("tidegate-reason"), Some("HoldTimeout"));
}

#[tokio::test]
async fn a_restart_after_readiness_is_not_a_failed_start() {
    let namespace = App::awake().deploy("restart").await;
    let pod = pod_of(&namespace.get("app", "/").await);
    namespace.wait_for(&format!("pod/{pod}"), |pod| condition(pod, "Ready")["status"] == "True").await;
    let before = condition(&namespace.object(REVISION).await, "Ready");

    // The gateway would retry a GET, which would end the restarted app too.
    let exit = request("POST", &namespace.host("app"), "/exit?code=1").body(body("")).unwrap();
    assert_eq!(namespace.send(exit).await.status, 502);
    assert_eq!(pod_of(&namespace.get("app", "/").await), pod);
    namespace
        .wait_for(&format!("pod/{pod}"), |pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1)
        .await;
    assert_eq!(condition(&namespace.object(REVISION).await, "Ready"), before);
}
