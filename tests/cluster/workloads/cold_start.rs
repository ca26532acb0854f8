//! When a starting pod gets its first request.

use serde_json::json;

use super::{App, pod_of, wait_replicas, wait_serving};
use crate::harness::{Namespace, Output, app_image, body, condition, eventually, open, request};

/// The kubelet will not try this within the test, so a pod that serves has been probed by Tidegate.
fn unseen_by_the_kubelet(port: u16) -> serde_json::Value {
    json!({"httpGet": {"path": "/ready", "port": port}, "initialDelaySeconds": 3600, "periodSeconds": 10})
}

async fn is_ready_for_the_kubelet(space: &Namespace, pod: &str) -> bool {
    condition(&space.object(&format!("pod/{pod}")).await, "Ready")["status"] == "True"
}

/// Reaches a pod without the gateway.
async fn tell(space: &Namespace, pod: &str, port: u16, path: &str) -> Output {
    let url = format!("/api/v1/namespaces/{}/pods/{pod}:{port}/proxy{path}", space.name);
    space.kubectl(&format!("get --raw {url}")).await
}

#[tokio::test]
async fn every_wake_uses_its_pod_before_the_kubelet_does_even_after_a_failed_probe() {
    let app = App::asleep()
        .container("readinessProbe", unseen_by_the_kubelet(8080))
        .env("APP_READY_DELAY_MS", "200");
    let space = app.scaling("max-scale", "1").deploy("early").await;
    let mut pods = Vec::new();
    for _ in 0..3 {
        let pod = pod_of(&space.get("app", "/").await);
        assert!(!is_ready_for_the_kubelet(&space, &pod).await && !pods.contains(&pod));
        wait_serving(&space, 1).await;

        tell(&space, &pod, 8080, "/ready/off").await;
        wait_serving(&space, 0).await;
        tell(&space, &pod, 8080, "/ready/on").await;
        assert_eq!(pod_of(&space.get("app", "/").await), pod);

        space.kubectl(&format!("delete pod {pod} --grace-period 1")).await.text();
        pods.push(pod);
    }
}

#[tokio::test]
async fn a_sidecars_probe_holds_the_pod_back_too() {
    let env = json!([{"name": "PORT", "value": "7000"}, {"name": "APP_READY_DELAY_MS", "value": "3000"}]);
    let containers = json!([
        {"image": app_image(), "ports": [{"containerPort": 8080}]},
        {"image": app_image(), "env": env, "readinessProbe": unseen_by_the_kubelet(7000)},
    ]);
    let space = App::asleep().spec("containers", containers).deploy("sidecar").await;
    let pod = pod_of(&space.get("app", "/").await);
    tell(&space, &pod, 7000, "/ready").await.text();
    assert!(!is_ready_for_the_kubelet(&space, &pod).await);
}

#[tokio::test]
async fn a_pod_with_an_exec_probe_waits_for_the_kubelet() {
    let probe = json!({"exec": {"command": ["true"]}, "initialDelaySeconds": 4});
    let space = App::asleep().container("readinessProbe", probe).deploy("exec").await;
    let pod = pod_of(&space.get("app", "/").await);
    assert!(is_ready_for_the_kubelet(&space, &pod).await);
}

#[tokio::test]
async fn a_post_reaches_a_pod_that_is_ready_too_soon_once_and_never_its_terminating_forerunner() {
    let app = App::asleep().container("readinessProbe", json!({"exec": {"command": ["true"]}}));
    let space = app.env("APP_START_DELAY_MS", "4000").scaling("window", "6s").deploy("too-soon").await;
    let first = pod_of(&space.get("app", "/").await);
    wait_replicas(&space, 0).await;

    let reply = space.send(request("POST", &space.host("app"), "/").body(body("order")).unwrap()).await;
    assert_ne!(pod_of(&reply), first);
    assert_eq!([&reply.json()["served"], &reply.json()["body_bytes"]], [1, 5]);
}

#[tokio::test]
async fn a_scale_down_marks_and_removes_the_idle_pods_and_keeps_the_busy_one() {
    let space = App::new().scaling("min-scale", "3").scaling("window", "6s").deploy("victims").await;
    let host = space.host("app");
    let stream = request("GET", &host, "/events?count=100000&every=500").body(body("")).unwrap();
    let _stream = open(space.gateway, stream).await.unwrap();
    let pods = space.object("pods").await["items"].take();
    let (mut busy, mut idle) = (Vec::new(), Vec::new());
    for pod in pods.as_array().unwrap().iter().map(|pod| pod["metadata"]["name"].as_str().unwrap()) {
        if tell(&space, pod, 8080, "/stats").await.json()["served"] == 1 {
            busy.push(pod);
        } else {
            idle.push(format!("pod/{pod}"));
        }
    }
    assert_eq!(busy.len(), 1);

    let marked = |pod: &serde_json::Value| {
        let annotations = &pod["metadata"]["annotations"];
        annotations["controller.kubernetes.io/pod-deletion-cost"].is_string()
            && annotations["tidegate.dev/draining"].is_string()
    };
    let lower = space.kubectl("annotate --overwrite revision/app-00001 autoscaling.knative.dev/min-scale=1");
    tokio::join!(space.wait_for(&idle[0], marked), space.wait_for(&idle[1], marked), lower).2.text();
    wait_replicas(&space, 1).await;
    let left = eventually("one pod", async || {
        Some(space.object("pods").await["items"].take()).filter(|pods| pods.as_array().unwrap().len() == 1)
    })
    .await;
    assert_eq!(left[0]["metadata"]["name"], busy[0]);
    assert!(!left[0]["metadata"]["annotations"].to_string().contains("deletion-cost"));
}
