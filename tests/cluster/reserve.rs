//! Reserved pods: a small pod that runs while a Revision is scaled to zero.

use serde_json::{Value, json};

use crate::harness::{Namespace, eventually, service};

fn app(resources: Value) -> Value {
    let mut app = service("app");
    let template = &mut app["spec"]["template"];
    template["metadata"]["annotations"] =
        json!({"knative.aliyun.com/reserve-instance": "enable", "tidegate.dev/reserved-cpu": "5m"});
    template["spec"]["containers"][0]["resources"] = resources;
    app
}

async fn wait_replicas(namespace: &Namespace, suffix: &str, replicas: u32) {
    namespace.wait_replicas(&format!("deployment/app-00001-{suffix}"), replicas).await;
}

async fn is_served_from_reserve(namespace: &Namespace) -> bool {
    let reply = namespace.get("app", "/").await;
    assert_eq!(reply.status, 200);
    reply.json()["hostname"].as_str().unwrap().starts_with("app-00001-reserved-")
}

#[tokio::test]
async fn a_reserved_pod_runs_at_zero_and_hands_over_at_the_first_request() {
    let namespace = Namespace::new("reserve").await;
    let limits = json!({"cpu": "500m", "memory": "64Mi"});
    namespace.apply(app(json!({"requests": {"cpu": "50m"}, "limits": limits}))).await;
    namespace.wait_condition("revision/app-00001", "ReserveReady", "True").await;
    wait_replicas(&namespace, "deployment", 0).await;
    let pods = namespace.object("pods -l tidegate.dev/reserved-for").await;
    let resources = &pods["items"][0]["spec"]["containers"][0]["resources"];
    assert_eq!(*resources, json!({"requests": {"cpu": "5m", "memory": "32Mi"}, "limits": limits}));

    assert!(is_served_from_reserve(&namespace).await);
    eventually("the handover", async || (!is_served_from_reserve(&namespace).await).then_some(())).await;
    wait_replicas(&namespace, "reserved", 0).await;
    assert!(!is_served_from_reserve(&namespace).await);
}

#[tokio::test]
async fn a_reserved_pod_serves_when_no_node_has_room_for_a_full_size_pod_until_it_is_stopped() {
    let namespace = Namespace::new("reserve-full").await;
    let mut app = app(json!({"requests": {"cpu": "1000"}}));
    app["spec"]["template"]["metadata"]["annotations"]["autoscaling.knative.dev/initial-scale"] = "0".into();
    namespace.apply(app).await;
    namespace.wait_condition("revision/app-00001", "ReserveReady", "True").await;
    namespace.wait_ready("ksvc/app").await;
    assert!(is_served_from_reserve(&namespace).await);
    let waiting = namespace.wait_condition("revision/app-00001", "ResourcesAvailable", "False").await;
    assert_eq!(waiting["reason"], "Unschedulable");
    assert!(is_served_from_reserve(&namespace).await);

    namespace.kubectl("annotate ksvc/app serving.knative.dev/stopped=true").await.assert_success();
    wait_replicas(&namespace, "reserved", 0).await;
    wait_replicas(&namespace, "deployment", 0).await;
    assert_eq!(namespace.get("app", "/").await.status, 503);
    namespace.kubectl("annotate ksvc/app serving.knative.dev/stopped-").await.assert_success();
    wait_replicas(&namespace, "reserved", 1).await;
}
