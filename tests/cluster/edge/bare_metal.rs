//! Reaching the gateway where there is no load balancer.

use std::net::SocketAddr;

use crate::harness::{App, Namespace, deploy_tidegate, kubectl, wait_gateways};

#[tokio::test]
async fn a_node_port_leads_to_the_gateway() {
    let namespace = App::asleep().deploy_in(Namespace::exclusive("metal").await).await;
    deploy_tidegate(
        "--set service.type=NodePort,service.nodePorts.http=30080,service.externalTrafficPolicy=Local",
    )
    .await;
    wait_gateways(2).await;
    let node = kubectl("get nodes -o jsonpath={.items[0].status.addresses[0].address}").await.text();
    namespace
        .wait_responder(
            SocketAddr::new(node.parse().unwrap(), 30080),
            &namespace.host("app"),
            "/",
            "app-00001",
        )
        .await;
    deploy_tidegate("").await;
}
