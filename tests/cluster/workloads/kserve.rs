//! The Knative Service that KServe 0.20 made for an InferenceService, at three points of its life: when it was created,
//! with a canary that has a logger, and after the next deploy.

use serde_json::{Value, json};

use super::injection::inject;
use crate::harness::{Namespace, Reply, app_image, body, eventually, open, request, wait_gateways};

const SERVICE: &str = "iris-predictor";

async fn apply(namespace: &Namespace, step: usize) {
    let recorded = include_str!("made-by-kserve.jsonl").lines().nth(step).unwrap();
    let mut service: Value = serde_json::from_str(recorded).unwrap();
    service["spec"]["template"]["spec"]["containers"][0]["image"] = app_image().into();
    namespace.apply(service).await;
    namespace.wait_ready(&format!("ksvc/{SERVICE}")).await;
}

/// The predictor's version, or `agent`.
fn responder(reply: &Reply) -> String {
    reply.json()["env"]["VERSION"].as_str().unwrap().into()
}

#[tokio::test]
async fn its_service_wakes_splits_sends_requests_through_the_agent_and_stops() {
    let namespace = Namespace::new("kserve").await;
    apply(&namespace, 0).await;
    namespace.wait_replicas(&format!("deployment/{SERVICE}-00001-deployment"), 0).await;
    // With a request open, the first Revision keeps the pod that it had before the agent was injected.
    let stream = request("GET", &namespace.host(SERVICE), "/events").body(body(""));
    let stream = open(namespace.gateway, stream.unwrap()).await.unwrap();
    assert_eq!(stream.status(), 200);

    // The test app stands in for the agent, under the names that KServe's webhook gives it.
    let agent = json!({
        "name": "agent",
        "image": app_image(),
        "env": [{"name": "PORT", "value": "9081"}, {"name": "VERSION", "value": "agent"}, {"name": "SINK", "value": "example.com"}],
        "ports": [{"name": "agent-port", "containerPort": 9081}],
        "readinessProbe": {"tcpSocket": {"port": 9081}, "periodSeconds": 1},
    });
    if !inject(&namespace, json!([{"op": "add", "path": "/spec/containers/-", "value": agent}])).await {
        return;
    }
    apply(&namespace, 1).await;
    for (tag, expected) in [("prev", "1"), ("latest", "agent")] {
        assert_eq!(responder(&namespace.get(&format!("{tag}-{SERVICE}"), "/").await), expected);
    }
    let gateway = wait_gateways(2).await.remove(0);
    let mut on_canary = 0;
    for _ in 0..10 {
        on_canary += usize::from(responder(&gateway.get(&namespace.host(SERVICE), "/").await) == "agent");
    }
    assert_eq!(on_canary, 2);
    drop(stream);

    apply(&namespace, 2).await;
    assert_eq!(responder(&namespace.get(SERVICE, "/").await), "agent");

    // KServe stops an InferenceService by deleting its Service.
    namespace.kubectl(&format!("delete ksvc/{SERVICE}")).await.assert_success();
    eventually("the route to go", async || (namespace.get(SERVICE, "/").await.status == 404).then_some(()))
        .await;
}
