//! Starts that fail: what the conditions and the callers are told, and recovery.

use serde_json::json;

use super::{App, REVISION, SERVICE, pod_of, wait_recovery, wait_replicas};
use crate::harness::{Namespace, app_image, body, condition, eventually, request};

const CREATE_SECRET: &str = "create secret generic key --from-literal TOKEN=t";

/// Waits until the Revision has failed for one of these reasons, and gives the message.
async fn wait_failure(space: &Namespace, reasons: &[&str]) -> String {
    let named = |it: &_| reasons.iter().any(|&reason| condition(it, "Ready")["reason"] == reason);
    let ready = condition(&space.wait_for(REVISION, named).await, "Ready");
    assert_eq!(ready["status"], "False");
    ready["message"].as_str().unwrap().to_owned()
}

async fn assert_refused(space: &Namespace) {
    let reply = space.get("app", "/").await;
    assert_eq!((reply.status.as_u16(), reply.header("tidegate-reason")), (503, Some("StartFailed")));
    assert!(reply.header("retry-after").is_some());
}

#[tokio::test]
async fn a_crash_is_reported_with_its_code_and_its_last_words() {
    let space = Namespace::new("crash").await;
    space.apply(App::new().container("command", json!(["sh", "-c", "echo no database; exit 5"]))).await;
    assert_eq!(wait_failure(&space, &["ExitCode5"]).await, "Container failed with: no database");
    space.wait_condition(SERVICE, "Ready", "False").await;
}

#[tokio::test]
async fn an_init_container_that_fails_fails_the_start() {
    let space = Namespace::new("init").await;
    let init = json!([{"image": app_image(), "command": ["sh", "-c", "echo no schema; exit 4"]}]);
    space.apply(App::new().spec("initContainers", init)).await;
    assert!(wait_failure(&space, &["ExitCode4"]).await.contains("no schema"));
}

#[tokio::test]
async fn a_revision_that_never_started_is_unverified_and_its_missing_image_refuses_the_first_caller() {
    let space = App::asleep().container("image", "dev.local/absent:1").deploy("no-image").await;
    assert!(space.object(REVISION).await["status"].to_string().contains("Unverified"));
    assert_refused(&space).await;
    assert!(wait_failure(&space, &["ErrImagePull", "ImagePullBackOff"]).await.contains("dev.local/absent:1"));
}

#[tokio::test]
async fn a_secret_lost_during_sleep_is_named_frees_the_pod_and_needs_no_redeploy() {
    let space = Namespace::new("lost").await;
    space.kubectl(CREATE_SECRET).await.text();
    space.apply(App::new().container("envFrom", json!([{"secretRef": {"name": "key"}}]))).await;
    space.wait_ready(SERVICE).await;
    // The kubelet caches a Secret for as long as a pod uses it.
    eventually("sleep", async || (space.object("pods").await["items"] == json!([])).then_some(())).await;

    space.kubectl("delete secret key").await.text();
    assert_refused(&space).await;
    assert!(wait_failure(&space, &["CreateContainerConfigError"]).await.contains("\"key\" not found"));
    wait_replicas(&space, 0).await;

    space.kubectl(CREATE_SECRET).await.text();
    assert_eq!(wait_recovery(&space).await.json()["env"]["K_REVISION"], "app-00001");
    space.wait_ready(SERVICE).await;
}

#[tokio::test]
async fn a_volume_without_its_secret_is_named_and_recovers() {
    let app = App::asleep().spec("volumes", json!([{"name": "v", "secret": {"secretName": "key"}}]));
    let space =
        app.container("volumeMounts", json!([{"name": "v", "mountPath": "/v"}])).deploy("mount").await;
    assert_refused(&space).await;
    assert!(wait_failure(&space, &["FailedMount"]).await.contains("Secret \"key\" not found"));
    space.kubectl(CREATE_SECRET).await.text();
    wait_recovery(&space).await;
}

#[tokio::test]
async fn an_exceeded_quota_is_named_and_recovers() {
    let space = App::asleep().deploy("quota").await;
    space.kubectl("create quota none --hard pods=0").await.text();
    space.wait_for("quota/none", |it| it["status"]["used"]["pods"] == "0").await;
    assert_refused(&space).await;
    assert!(wait_failure(&space, &["FailedCreate"]).await.contains("exceeded quota"));
    space.kubectl("delete quota none").await.text();
    wait_recovery(&space).await;
}

#[tokio::test]
async fn a_pod_that_waits_for_a_node_keeps_its_caller_held() {
    let app = App::asleep().container("resources", json!({"requests": {"cpu": "5000"}}));
    let space = app.annotation("tidegate.dev/hold-timeout", "10s").deploy("no-node").await;
    let held = tokio::spawn(space.get("app", "/"));
    assert!(wait_failure(&space, &["Unschedulable"]).await.contains("Insufficient cpu"));
    assert_eq!(held.await.unwrap().header("tidegate-reason"), Some("HoldTimeout"));
}

#[tokio::test]
async fn a_restart_after_readiness_is_no_failed_start() {
    let space = App::awake().deploy("restart").await;
    let pod = pod_of(&space.get("app", "/").await);
    space.wait_for(&format!("pod/{pod}"), |it| condition(it, "Ready")["status"] == "True").await;
    let before = condition(&space.object(REVISION).await, "Ready");

    // A GET would be sent again, and end the restarted app too.
    let exit = request("POST", &space.host("app"), "/exit?code=1").body(body("")).unwrap();
    assert_eq!(space.send(exit).await.status, 502);
    assert_eq!(pod_of(&space.get("app", "/").await), pod);
    space
        .wait_for(&format!("pod/{pod}"), |it| it["status"]["containerStatuses"][0]["restartCount"] == 1)
        .await;
    assert_eq!(condition(&space.object(REVISION).await, "Ready"), before);
}
