//! Reaching the gateway where there is no load balancer.

use std::net::SocketAddr;

use crate::harness::{App, Namespace, deploy, gateways, kubectl};

#[tokio::test]
async fn a_node_port_leads_to_the_gateway() {
    let space = App::asleep().deploy_in(Namespace::alone("metal").await).await;
    deploy("--set service.type=NodePort,service.nodePorts.http=30080,service.externalTrafficPolicy=Local")
        .await;
    gateways(2).await;
    let node = kubectl("get nodes -o jsonpath={.items[0].status.addresses[0].address}").await.text();
    space
        .wait_answer(SocketAddr::new(node.parse().unwrap(), 30080), &space.host("app"), "/", "app-00001")
        .await;
    deploy("").await;
}
