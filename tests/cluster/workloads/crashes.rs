//! Apps that crash: the log of a user's own workload, and crash loops after readiness.

use serde_json::{Value, json};

use super::{App, REVISION, pod_of};
use crate::harness::{Ingress, Namespace, PlainApp, Reply, body, condition, eventually, request, tidegate};

async fn call(namespace: &Namespace, method: &str, host: &str, path: &str) -> Reply {
    namespace.send(request(method, host, path).body(body("")).unwrap()).await
}

/// Deploys the workload behind an Ingress, and returns its host.
async fn deploy_wiki(namespace: &Namespace, app: &PlainApp) -> String {
    let host = namespace.custom_host("wiki");
    namespace.apply(format!("{app}{}", Ingress::to(&host, "wiki"))).await;
    host
}

/// Whether the container has exited again after this many restarts.
fn has_exited(pod: &Value, restarts: u64) -> bool {
    let container = &pod["status"]["containerStatuses"][0];
    let has_ended = container["state"]["running"].is_null()
        && (container["state"]["terminated"].is_object() || container["lastState"]["terminated"].is_object());
    container["restartCount"].as_u64().unwrap_or(0) + u64::from(has_ended) > restarts
}

/// Crashes the app's only pod three times, and checks the response and the status during the back-off.
/// `ready` is the type of the object's readiness condition.
async fn crash_into_back_off(namespace: &Namespace, host: &str, object: &str, ready: &str) {
    let pod = pod_of(&call(namespace, "GET", host, "/").await);
    for restarts in 0..3 {
        assert_eq!(
            pod_of(&call(namespace, "GET", host, "/").await),
            pod,
            "a short back-off holds its caller"
        );
        assert_eq!(call(namespace, "POST", host, "/exit?code=3").await.status, 502);
        // A process that is still exiting would accept the next request, and then reset it.
        namespace.wait_for(&format!("pod/{pod}"), |pod| has_exited(pod, restarts)).await;
    }
    let refused = call(namespace, "GET", host, "/").await;
    assert_eq!((refused.status.as_u16(), refused.header("tidegate-reason")), (503, Some("StartFailed")));

    let message =
        |object: &Value| condition(object, ready)["message"].as_str().unwrap_or_default().to_owned();
    let explains = |object: &Value| {
        message(object).contains("exited with code 3, and has had 2 restarts. Its last output:\nlistening on")
    };
    let is_failing = async || {
        let status = tidegate(&format!("status -n {}", namespace.name)).await.text();
        status.contains(" failing ").then_some(())
    };
    let (failed, ()) =
        tokio::join!(namespace.wait_for(object, explains), eventually("`failing`", is_failing));
    assert_eq!(condition(&failed, ready)["reason"], "ExitCode3");
    assert!(namespace.object(&format!("pod/{pod}")).await["metadata"]["deletionTimestamp"].is_null());
}

#[tokio::test]
async fn the_traceback_of_a_plain_deployment_that_crashes_at_its_wake_outlives_its_pod() {
    let mut app = PlainApp::deployment("wiki").with_scale_target();
    app.workload["spec"]["replicas"] = 0.into();
    let script = "seq 1000 >&2; echo Traceback >&2; echo KeyError: DB >&2; exit 3";
    app.workload["spec"]["template"]["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    let namespace = Namespace::new("traceback").await;
    let host = deploy_wiki(&namespace, &app).await;
    namespace.wait_responder(namespace.gateway, &host, "/", "StartFailed").await;
    eventually("the pod to go", async || {
        (namespace.object("pods").await["items"] == json!([])).then_some(())
    })
    .await;

    let ready = condition(&namespace.object("service/wiki").await, "tidegate.dev/Ready");
    assert_eq!(ready["reason"], "ExitCode3");
    assert!(ready["message"].as_str().unwrap().contains("Traceback\nKeyError: DB"), "{ready}");
}

#[tokio::test]
async fn a_revision_that_crash_loops_after_readiness_is_failing_and_refuses_callers() {
    let namespace = App::awake().scaling("max-scale", "1").deploy("crash-loop").await;
    crash_into_back_off(&namespace, &namespace.host("app"), REVISION, "Ready").await;
}

#[tokio::test]
async fn a_plain_deployment_that_crash_loops_after_readiness_is_failing_and_refuses_callers() {
    let app =
        PlainApp::deployment("wiki").with_scale_target().annotation("autoscaling.knative.dev/min-scale", "1");
    let namespace = Namespace::new("crash-loop").await;
    let host = deploy_wiki(&namespace, &app.annotation("autoscaling.knative.dev/max-scale", "1")).await;
    namespace.wait_responder(namespace.gateway, &host, "/", "wiki").await;
    crash_into_back_off(&namespace, &host, "service/wiki", "tidegate.dev/Ready").await;
}
