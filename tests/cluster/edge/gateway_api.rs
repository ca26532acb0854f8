//! What Gateway API needs a cluster for. The end-to-end tests have its matches and filters.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::harness::{
    App, Load, Plain, SYSTEM, condition, eventually, gateway_with, http_route, kubectl, kubectl_with,
};

/// The API's names, with no schema behind them. The real definitions are left alone where they exist.
async fn install_definitions() {
    for (kind, scope) in [("GatewayClass", "Cluster"), ("Gateway", "Namespaced"), ("HTTPRoute", "Namespaced")]
    {
        let plural = kind.to_lowercase() + if kind.ends_with('s') { "es" } else { "s" };
        let name = format!("{plural}.gateway.networking.k8s.io");
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
            "spec": {"group": "gateway.networking.k8s.io", "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
        });
        if !kubectl(&format!("get crd {name}")).await.is_success {
            kubectl_with("create -f -", definition).await.text();
        }
        kubectl(&format!("wait --for condition=Established crd/{name}")).await.text();
    }
}

fn split(wiki: u32, app: u32) -> Value {
    let knative = json!({"group": "serving.knative.dev", "kind": "Service", "name": "app", "weight": app});
    http_route("split", json!([{"backendRefs": [{"name": "wiki", "port": 80, "weight": wiki}, knative]}]))
}

#[tokio::test]
async fn a_gateway_gets_an_address_and_each_side_of_its_split_wakes_alone_through_a_hundred_edits() {
    let space = App::asleep().deploy("gateway-api").await;
    space.apply(Plain::deployment("wiki").scaled()).await;
    install_definitions().await;
    let class =
        space.wait_for("gatewayclass/tidegate", |it| condition(it, "Accepted")["status"] == "True").await;
    assert!(class["status"]["supportedFeatures"].as_array().unwrap().contains(&json!({"name": "HTTPRoute"})));

    space.apply(gateway_with(json!([{"name": "http", "port": 8000, "protocol": "HTTP"}]))).await;
    space.apply(split(0, 1)).await;
    let is_up = |it: &Value| {
        condition(it, "Programmed")["status"] == "True" && it["status"]["listeners"][0]["attachedRoutes"] == 1
    };
    let gateway = space.wait_for("gateway/web", is_up).await;
    let ip = gateway["status"]["addresses"][0]["value"].as_str().unwrap();
    let address = SocketAddr::new(ip.parse().unwrap(), 8000);
    assert_ne!(address.ip(), space.gateway.ip());

    space.wait_replicas("deployment/wiki", 0).await;
    space.wait_answer(address, "any.test", "/", "app-00001").await;
    assert_eq!(space.object("deployment/wiki").await["spec"]["replicas"], 0);

    let load = Load::start(address, "any.test", "/", 4);
    for edit in 1..=100 {
        let patch = json!({"spec": split(edit, 100 - edit)["spec"]});
        space.kubectl(&format!("patch httproute split --type merge -p {patch}")).await.text();
    }
    load.wait_served_by("wiki").await;
    space.wait_answer(address, "any.test", "/", "wiki").await;
    load.finish().await.assert_flawless();

    space.kubectl("delete gateway web").await.text();
    eventually("its Service to go", async || {
        let addresses =
            kubectl(&format!("-n {SYSTEM} get services -o jsonpath={{..clusterIP}}")).await.text();
        addresses.split(' ').all(|other| other != ip).then_some(())
    })
    .await;
}
