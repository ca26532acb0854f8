//! `tidegate.dev/tcp-ports`, with the test app.

use std::net::SocketAddr;

use serde_json::json;

use crate::harness::{
    GATEWAY_ADMIN_PORT, Namespace, PlainApp, SYSTEM_NAMESPACE, TcpSession, eventually, kubectl, plugin,
    system_object, wait_gateways, wait_leader_and_follower,
};

/// An app with HTTP on port 80, and the test app's own protocol on port 22.
fn forge() -> PlainApp {
    let mut app =
        PlainApp::deployment("forge").with_scale_target().annotation("tidegate.dev/tcp-ports", "ssh");
    let containers = app.workload["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap();
    let env = json!([{"name": "APP_TCP", "value": "forge"}, {"name": "PORT", "value": "2222"}]);
    containers.push(json!({"name": "ssh", "image": containers[0]["image"], "env": env}));
    app.service["spec"]["ports"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "ssh", "port": 22, "targetPort": 2222}));
    app
}

#[tokio::test]
async fn the_name_carries_tcp_beside_http_behind_the_services_own_rules_until_the_annotation_goes() {
    let namespace = Namespace::new("tcp-ports").await;
    namespace.apply(forge()).await;
    let address = namespace.tcp_address("forge", 22).await;
    namespace.wait_replicas("deployment/forge", 0).await;
    TcpSession::connect(address).await.unwrap().assert_echoes().await;
    let host = format!("forge-tidegate.{}.svc", namespace.name);
    namespace.wait_responder(SocketAddr::new(address.ip(), 80), &host, "/", "forge").await;

    namespace.apply(plugin("office", "source-ranges", json!({"allow": ["192.0.2.0/24"]}))).await;
    namespace.kubectl("annotate service forge tidegate.dev/plugins=office").await.assert_success();
    eventually("the refusal", async || TcpSession::connect(address).await.err()).await;

    namespace.kubectl("annotate service forge tidegate.dev/tcp-ports-").await.assert_success();
    let is_shared =
        |alias: &serde_json::Value| alias["spec"]["externalName"].to_string().contains("tidegate-internal.");
    namespace.wait_for("service/forge-tidegate", is_shared).await;
    let owner = format!("{}/forge", namespace.name);
    eventually("its Service to go", async || {
        (!system_object("services").await.to_string().contains(&owner)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_rolling_restart_of_tidegate_cuts_no_connection() {
    let namespace = Namespace::exclusive("tcp-restart").await;
    namespace.apply(forge()).await;
    let address = namespace.tcp_address("forge", 22).await;
    let (old_pods, mut sessions) = (wait_gateways(2).await, Vec::new());
    for pod in &old_pods {
        while pod.metric(GATEWAY_ADMIN_PORT, "tidegate_open_tcp_connections").await < Some(1.0) {
            sessions.push(TcpSession::connect(address).await.unwrap());
        }
    }

    kubectl(&format!("-n {SYSTEM_NAMESPACE} rollout restart deployment/tidegate")).await.assert_success();
    for pod in &old_pods {
        eventually("an old gateway to stop accepting", async || {
            TcpSession::connect(address).await.unwrap().assert_echoes().await;
            tokio::net::TcpStream::connect(pod.address()).await.err()
        })
        .await;
    }
    for mut session in sessions {
        session.assert_echoes().await;
    }
    wait_leader_and_follower(&wait_gateways(2).await).await;
}
