//! Pods that shrink in place and grow back. The agent's test is in `node`.

use serde_json::{Value, json};

use crate::harness::{App, Load, Namespace, PlainApp, pod_of, tidegate};

const SLEEP: &str = "tidegate.dev/sleep";

fn full_size() -> Value {
    json!({"cpu": "100m", "memory": "64Mi"})
}

fn dozing(kind: &str, resources: Value) -> PlainApp {
    PlainApp::new(kind, "wiki")
        .with_scale_target()
        .annotation(SLEEP, "doze")
        .container("resources", resources)
}

/// Waits until the kubelet has given the pod this much CPU, and returns the pod.
async fn wait_cpu(namespace: &Namespace, pod: &str, cpu: &str) -> Value {
    let has_it = |pod: &Value| pod["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"] == cpu;
    let pod = namespace.wait_for(&format!("pod/{pod}"), has_it).await;
    assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
    pod
}

#[tokio::test]
async fn a_revisions_pod_shrinks_takes_the_next_request_grows_back_and_is_removed_by_a_stop() {
    let app = App::new().scaling("window", "6s").annotation(SLEEP, "doze");
    let namespace = app.container("resources", json!({"requests": full_size()})).deploy("doze").await;
    let pod = pod_of(&namespace.get("app", "/").await);
    let small = wait_cpu(&namespace, &pod, "10m").await;
    // With no agent it keeps its memory, and so must go on requesting it.
    assert_eq!(small["spec"]["containers"][0]["resources"]["requests"]["memory"], "64Mi");
    namespace.wait_why("app", "It requests 90m less CPU").await;
    namespace.wait_why("app", "no agent answers on its node").await;
    let status = tidegate(&format!("status -n {}", namespace.name)).await.text();
    assert!(status.contains("dozing") && status.contains("requests 90m"), "{status}");

    assert_eq!(pod_of(&namespace.get("app", "/").await), pod);
    let grown = wait_cpu(&namespace, &pod, "100m").await;
    assert_eq!(grown["spec"]["containers"][0]["resources"]["requests"], full_size());
    wait_cpu(&namespace, &pod, "10m").await;
    namespace.kubectl("annotate ksvc/app serving.knative.dev/stopped=true").await.assert_success();
    namespace.wait_replicas("deployment/app-00001-deployment", 0).await;
}

#[tokio::test]
async fn a_stateful_set_serves_while_a_quota_keeps_it_small_and_is_left_whole_when_its_service_goes() {
    let namespace = Namespace::new("doze-quota").await;
    namespace.serve_wiki(&dozing("StatefulSet", json!({"requests": full_size()}))).await;
    let uid = wait_cpu(&namespace, "wiki-0", "10m").await["metadata"]["uid"].take();
    namespace.kubectl("create quota small --hard requests.cpu=50m").await.assert_success();
    namespace.wait_for("resourcequota/small", |quota| quota["status"]["used"]["requests.cpu"] == "10m").await;

    assert_eq!(pod_of(&namespace.get_wiki("/").await), "wiki-0");
    let message = namespace.wait_reason("wiki", "DozeReady", "ResizeRefused").await;
    assert!(message.contains("cannot grow back") && message.contains("exceeded quota"), "{message}");
    let load = Load::start(namespace.gateway, &namespace.custom_host("wiki"), "/?sleep=100", 1);
    namespace.kubectl("delete quota small").await.assert_success();
    wait_cpu(&namespace, "wiki-0", "100m").await;
    load.finish().await.assert_flawless();

    wait_cpu(&namespace, "wiki-0", "10m").await;
    namespace.kubectl("delete service wiki").await.assert_success();
    assert_eq!(wait_cpu(&namespace, "wiki-0", "100m").await["metadata"]["uid"], uid);
    namespace.wait_for("pod/wiki-0", |pod| !pod["metadata"].to_string().contains("tidegate.dev/doz")).await;
}

#[tokio::test]
async fn a_guaranteed_pod_says_why_it_cannot_shrink_and_serves_on() {
    let namespace = Namespace::new("doze-qos").await;
    namespace.serve_wiki(&dozing("Deployment", json!({"limits": full_size()}))).await;
    let pod = pod_of(&namespace.get_wiki("/").await);
    assert!(
        namespace.wait_reason("wiki", "DozeReady", "GuaranteedPod").await.contains("remove the CPU limit")
    );
    wait_cpu(&namespace, &pod, "100m").await;
    assert_eq!(pod_of(&namespace.get_wiki("/").await), pod);
}
