//! Certificates from ACME with two gateways, against Pebble.

use std::net::{SocketAddr, UdpSocket};

use serde_json::json;

use crate::harness::{
    App, Ingress, Namespace, Pebble, PlainApp, Relay, SYSTEM_NAMESPACE, deploy_tidegate, eventually, kubectl,
    tidegate, wait_gateways, wait_leader_and_follower,
};

const TLS_PORT: u16 = 8444;

#[tokio::test]
async fn the_leader_orders_a_follower_answers_and_both_serve_the_certificate() {
    let namespace = App::asleep().deploy_in(Namespace::exclusive("acme").await).await;
    // Pebble stays on loopback. The pods reach it at the address from which this test reaches them.
    let probe = UdpSocket::bind("0.0.0.0:0").unwrap();
    probe.connect(wait_gateways(2).await[0].address()).unwrap();
    let entrance = Relay::start(probe.local_addr().unwrap().ip()).await;
    let pebble = Pebble::start(&entrance.address.ip().to_string(), 3600).await;
    entrance.send_to(pebble.address);
    let values = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&values, json!({"settings": pebble.settings(entrance.address)}).to_string()).unwrap();

    let pods = wait_gateways(2).await;
    let (_, follower) = wait_leader_and_follower(&pods).await;
    pebble.validation.send_to(follower.address());
    let host = namespace.custom_host("shop");
    namespace.apply(Ingress::to(&host, "app").with("force-ssl-redirect", true)).await;
    let wiki = namespace.custom_host("wiki");
    namespace.apply(PlainApp::deployment("wiki").with_scale_target()).await;
    namespace.apply(Ingress::to(&wiki, "wiki")).await;
    deploy_tidegate(&format!("-f {}", values.path().display())).await;
    for host in [host, namespace.host("app")] {
        for pod in &pods {
            let connect =
                async || pebble.root.connect(SocketAddr::new(pod.ip, TLS_PORT), &host, "h2").await.ok();
            eventually(&format!("a certificate for {host}"), connect).await;
        }
    }
    assert_eq!(namespace.object("revision/app-00001").await["status"]["desiredReplicas"], 0);
    let status = async || Some(tidegate(&format!("status -n {}", namespace.name)).await.stdout);
    let url = format!("https://{wiki}");
    eventually(&url, async || status().await.filter(|table| table.contains(&url))).await;

    deploy_tidegate("").await;
    let deleted = kubectl(&format!("-n {SYSTEM_NAMESPACE} delete secrets -l tidegate.dev/acme")).await.text();
    assert!(deleted.contains(&format!("tidegate-acme.{}", namespace.host("app"))), "{deleted}");
}
