//! When a starting pod gets its first request.

use serde_json::json;

use super::{App, pod_of, wait_replicas, wait_serving};
use crate::harness::{Namespace, Output, app_image, body, condition, eventually, open, request};

/// A probe that the kubelet will not run for an hour. If the pod serves, Tidegate's own prober has passed it.
fn delayed_probe(port: u16) -> serde_json::Value {
    json!({"httpGet": {"path": "/ready", "port": port}, "initialDelaySeconds": 3600, "periodSeconds": 10})
}

async fn is_ready_for_the_kubelet(namespace: &Namespace, pod: &str) -> bool {
    condition(&namespace.object(&format!("pod/{pod}")).await, "Ready")["status"] == "True"
}

/// Sends a GET to a pod through the API server's proxy, bypassing the gateway.
async fn get_from_pod(namespace: &Namespace, pod: &str, port: u16, path: &str) -> Output {
    let url = format!("/api/v1/namespaces/{}/pods/{pod}:{port}/proxy{path}", namespace.name);
    namespace.kubectl(&format!("get --raw {url}")).await
}

#[tokio::test]
async fn every_wake_uses_its_pod_before_the_kubelet_does_even_after_a_failed_probe() {
    let app = App::asleep().container("readinessProbe", delayed_probe(8080)).env("APP_READY_DELAY_MS", "200");
    let namespace = app.scaling("max-scale", "1").deploy("early").await;
    let mut pods = Vec::new();
    for _ in 0..3 {
        let pod = pod_of(&namespace.get("app", "/").await);
        assert!(!is_ready_for_the_kubelet(&namespace, &pod).await && !pods.contains(&pod));
        wait_serving(&namespace, 1).await;

        get_from_pod(&namespace, &pod, 8080, "/ready/off").await;
        wait_serving(&namespace, 0).await;
        get_from_pod(&namespace, &pod, 8080, "/ready/on").await;
        assert_eq!(pod_of(&namespace.get("app", "/").await), pod);

        namespace.kubectl(&format!("delete pod {pod} --grace-period 1")).await.assert_success();
        pods.push(pod);
    }
}

#[tokio::test]
async fn a_sidecars_probe_holds_the_pod_back_too() {
    let env = json!([{"name": "PORT", "value": "7000"}, {"name": "APP_READY_DELAY_MS", "value": "3000"}]);
    let containers = json!([
        {"image": app_image(), "ports": [{"containerPort": 8080}]},
        {"image": app_image(), "env": env, "readinessProbe": delayed_probe(7000)},
    ]);
    let namespace = App::asleep().spec("containers", containers).deploy("sidecar").await;
    let pod = pod_of(&namespace.get("app", "/").await);
    get_from_pod(&namespace, &pod, 7000, "/ready").await.assert_success();
    assert!(!is_ready_for_the_kubelet(&namespace, &pod).await);
}

#[tokio::test]
async fn a_pod_with_an_exec_probe_waits_for_the_kubelet() {
    let probe = json!({"exec": {"command": ["true"]}, "initialDelaySeconds": 4});
    let namespace = App::asleep().container("readinessProbe", probe).deploy("exec").await;
    let pod = pod_of(&namespace.get("app", "/").await);
    assert!(is_ready_for_the_kubelet(&namespace, &pod).await);
}

#[tokio::test]
async fn a_post_is_delivered_once_to_a_pod_that_is_ready_before_it_listens_and_not_to_the_terminating_one() {
    let app = App::asleep().container("readinessProbe", json!({"exec": {"command": ["true"]}}));
    let namespace = app.env("APP_START_DELAY_MS", "4000").scaling("window", "6s").deploy("too-soon").await;
    let first = pod_of(&namespace.get("app", "/").await);
    wait_replicas(&namespace, 0).await;

    let reply =
        namespace.send(request("POST", &namespace.host("app"), "/").body(body("order")).unwrap()).await;
    assert_ne!(pod_of(&reply), first);
    assert_eq!([&reply.json()["served"], &reply.json()["body_bytes"]], [1, 5]);
}

#[tokio::test]
async fn a_scale_down_marks_and_removes_the_idle_pods_and_keeps_the_busy_one() {
    let namespace = App::new().scaling("min-scale", "3").scaling("window", "6s").deploy("victims").await;
    let host = namespace.host("app");
    let stream = request("GET", &host, "/events?count=100000&every=500").body(body("")).unwrap();
    let _stream = open(namespace.gateway, stream).await.unwrap();
    let pods = namespace.object("pods").await["items"].take();
    let (mut busy, mut idle) = (Vec::new(), Vec::new());
    for pod in pods.as_array().unwrap().iter().map(|pod| pod["metadata"]["name"].as_str().unwrap()) {
        if get_from_pod(&namespace, pod, 8080, "/stats").await.json()["served"] == 1 {
            busy.push(pod);
        } else {
            idle.push(format!("pod/{pod}"));
        }
    }
    assert_eq!(busy.len(), 1);

    let is_marked = |pod: &serde_json::Value| {
        let annotations = &pod["metadata"]["annotations"];
        annotations["controller.kubernetes.io/pod-deletion-cost"].is_string()
            && annotations["tidegate.dev/draining"].is_string()
    };
    let lower =
        namespace.kubectl("annotate --overwrite revision/app-00001 autoscaling.knative.dev/min-scale=1");
    let (_, _, lowered) =
        tokio::join!(namespace.wait_for(&idle[0], is_marked), namespace.wait_for(&idle[1], is_marked), lower);
    lowered.assert_success();
    wait_replicas(&namespace, 1).await;
    let left = eventually("one pod", async || {
        Some(namespace.object("pods").await["items"].take())
            .filter(|pods| pods.as_array().unwrap().len() == 1)
    })
    .await;
    assert_eq!(left[0]["metadata"]["name"], busy[0]);
    assert!(!left[0]["metadata"]["annotations"].to_string().contains("deletion-cost"));
}
