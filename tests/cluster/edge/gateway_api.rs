//! The parts of Gateway API that need a cluster: addresses, Services and the class. Matches and filters are covered
//! by the end-to-end tests.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::harness::{
    App, Load, Namespace, PlainApp, SYSTEM_NAMESPACE, condition, deploy_tidegate, eventually, gateway_with,
    http_route, kubectl, kubectl_with, nginx, system_object,
};

/// Installs Gateway API's CRDs with no schemas, unless the cluster already has them.
pub async fn install_crds() {
    static INSTALLING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _alone = INSTALLING.lock().await;
    for kind in ["GatewayClass", "Gateway", "HTTPRoute", "TCPRoute"] {
        let scope = if kind == "GatewayClass" { "Cluster" } else { "Namespaced" };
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
            kubectl_with("create -f -", definition).await.assert_success();
        }
        kubectl(&format!("wait --for condition=Established crd/{name}")).await.assert_success();
    }
}

/// The Service of the Gateway `web`, once `is_wanted` passes it.
pub async fn wait_service(namespace: &Namespace, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let gateway = format!("{}/web", namespace.name);
    eventually("the Gateway's Service", async || {
        let services = system_object("services").await;
        let mut all = services["items"].as_array()?.iter();
        all.find(|service| {
            service["metadata"]["annotations"]["tidegate.dev/gateway"] == gateway && is_wanted(service)
        })
        .cloned()
    })
    .await
}

/// Sets a Service's load balancer addresses, as a cloud's controller would.
async fn set_load_balancer(service: &str, addresses: Value) {
    let patch = json!({"status": {"loadBalancer": {"ingress": addresses}}});
    kubectl(&format!(
        "-n {SYSTEM_NAMESPACE} patch service {service} --subresource status --type merge -p {patch}"
    ))
    .await
    .assert_success();
}

fn split(wiki: u32, app: u32) -> Value {
    let knative = json!({"group": "serving.knative.dev", "kind": "Service", "name": "app", "weight": app});
    http_route("split", json!([{"backendRefs": [{"name": "wiki", "port": 80, "weight": wiki}, knative]}]))
}

/// Asserts that an allow list on this object is enforced, and that a rule which cannot be enforced blocks the
/// route to `wiki` and raises an Event.
async fn assert_access_rules_hold(namespace: &Namespace, address: SocketAddr, object: &str) {
    let [allow_list, snippet] = ["allowlist-source-range", "auth-snippet"].map(nginx);
    for (change, expected) in
        [(format!("{allow_list}=192.0.2.0/24"), "Forbidden"), (format!("{snippet}=deny"), "Blocked")]
    {
        namespace.kubectl(&format!("annotate {object} {change}")).await.assert_success();
        namespace.wait_responder(address, "any.test", "/", expected).await;
    }
    let (_, name) = object.split_once('/').unwrap();
    let events = format!("events --field-selector reason=RouteBlocked,involvedObject.name={name}");
    eventually("the Event", async || namespace.object(&events).await["items"].get(0).cloned()).await;
    namespace.kubectl(&format!("annotate {object} {allow_list}- {snippet}-")).await.assert_success();
    namespace.wait_responder(address, "any.test", "/", "wiki").await;
}

/// Gives the Gateway an address and labels, and takes them away again.
async fn assert_static_address_is_served(namespace: &Namespace) {
    // The test cluster routes only its Service range, whose lowest addresses it keeps for manual use.
    const ADDRESS: &str = "10.96.0.200";
    let patch = async |spec: Value| {
        namespace
            .kubectl(&format!("patch gateway web --type merge -p {}", json!({"spec": spec})))
            .await
            .assert_success();
    };
    let own_services = "services -l gateway.networking.k8s.io/gateway-name=web,team=red";
    patch(json!({"addresses": [{"value": ADDRESS}], "infrastructure": {"labels": {"team": "red"}}})).await;
    let has_address =
        |gateway: &Value| gateway["status"]["addresses"] == json!([{"type": "IPAddress", "value": ADDRESS}]);
    assert_eq!(
        condition(&namespace.wait_for("gateway/web", has_address).await, "Programmed")["status"],
        "True"
    );
    namespace
        .wait_responder(SocketAddr::new(ADDRESS.parse().unwrap(), 80), "any.test", "/", "app-00001")
        .await;
    eventually("its own Service", async || namespace.object(own_services).await["items"].get(0).cloned())
        .await;

    patch(json!({"addresses": null, "infrastructure": null})).await;
    wait_service(namespace, |service| service["spec"]["externalIPs"].is_null()).await;
    eventually("that to go", async || {
        (namespace.object(own_services).await["items"] == json!([])).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_gateway_gets_an_address_and_each_side_of_its_split_wakes_alone_through_a_hundred_edits() {
    let namespace = App::asleep().deploy("gateway-api").await;
    namespace.apply(PlainApp::deployment("wiki").with_scale_target()).await;
    install_crds().await;
    let class = namespace
        .wait_for("gatewayclass/tidegate", |class| condition(class, "Accepted")["status"] == "True")
        .await;
    assert!(class["status"]["supportedFeatures"].as_array().unwrap().contains(&json!({"name": "HTTPRoute"})));

    namespace.apply(gateway_with(json!([{"name": "http", "port": 8000, "protocol": "HTTP"}]))).await;
    namespace.apply(split(0, 1)).await;
    let is_programmed = |gateway: &Value| {
        condition(gateway, "Programmed")["status"] == "True"
            && gateway["status"]["listeners"][0]["attachedRoutes"] == 1
    };
    let service = wait_service(&namespace, |_| true).await;
    let pending = |gateway: &Value| {
        condition(gateway, "Programmed")["message"].to_string().contains("no load balancer")
    };
    let gateway = namespace.wait_for("gateway/web", pending).await;
    assert_eq!(condition(&gateway, "Programmed")["reason"], "AddressNotAssigned");
    assert_eq!(gateway["status"]["addresses"], json!([]));
    set_load_balancer(service["metadata"]["name"].as_str().unwrap(), json!([{"hostname": "own.test"}])).await;
    assert_eq!(
        namespace.wait_for("gateway/web", is_programmed).await["status"]["addresses"][0]["value"],
        "own.test"
    );
    let ip = service["spec"]["clusterIP"].as_str().unwrap();
    let address = SocketAddr::new(ip.parse().unwrap(), 8000);
    assert_ne!(address.ip(), namespace.gateway.ip());

    namespace.wait_replicas("deployment/wiki", 0).await;
    namespace.wait_responder(address, "any.test", "/", "app-00001").await;
    assert_eq!(namespace.object("deployment/wiki").await["spec"]["replicas"], 0);

    let load = Load::start(address, "any.test", "/", 4);
    for edit in 1..=100 {
        let patch = json!({"spec": split(edit, 100 - edit)["spec"]});
        namespace.kubectl(&format!("patch httproute split --type merge -p {patch}")).await.assert_success();
    }
    load.wait_served_by("wiki").await;
    namespace.wait_responder(address, "any.test", "/", "wiki").await;
    load.finish().await.assert_flawless();

    for object in ["httproute/split", "service/wiki"] {
        assert_access_rules_hold(&namespace, address, object).await;
    }

    namespace.kubectl("delete gateway web").await.assert_success();
    eventually("its Service to go", async || {
        let addresses =
            kubectl(&format!("-n {SYSTEM_NAMESPACE} get services -o jsonpath={{..clusterIP}}")).await.text();
        addresses.split(' ').all(|other| other != ip).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_gateways_service_copies_the_charts_service_until_it_becomes_the_shared_gateway() {
    const INTERNAL: &str = "service.beta.kubernetes.io/azure-load-balancer-internal";
    let namespace = App::asleep().deploy_in(Namespace::exclusive("inherit").await).await;
    install_crds().await;
    let mut gateway = gateway_with(json!([{"name": "http", "port": 80, "protocol": "HTTP"}]));
    gateway["spec"]["infrastructure"] = json!({"annotations": {INTERNAL: "false"}});
    namespace.apply(format!("{gateway}{}", split(0, 1))).await;
    let uid = wait_service(&namespace, |_| true).await["metadata"]["uid"].take();

    let spec = json!({"loadBalancerSourceRanges": ["10.0.0.0/8"]});
    let values = json!({"annotations": {INTERNAL: "true"}, "externalTrafficPolicy": "Local", "spec": spec});
    deploy_tidegate(&format!("--set-json service={values}")).await;
    let service =
        wait_service(&namespace, |service| service["metadata"]["annotations"][INTERNAL] == "true").await;
    assert_eq!(service["spec"]["loadBalancerSourceRanges"], spec["loadBalancerSourceRanges"]);
    assert_eq!(service["spec"]["externalTrafficPolicy"], "Local");
    assert_eq!(service["metadata"]["annotations"]["meta.helm.sh/release-name"], Value::Null);

    namespace
        .kubectl(r#"patch gateway web --type merge -p {"spec":{"infrastructure":null}}"#)
        .await
        .assert_success();
    deploy_tidegate("--set service.type=ClusterIP,settings.gateway-address-ranges=10.96.0.192/26").await;
    let service = wait_service(&namespace, |service| service["spec"]["type"] == "ClusterIP").await;
    assert_eq!(service["metadata"]["annotations"][INTERNAL], Value::Null);
    assert_eq!(service["metadata"]["uid"], uid);
    let has_address =
        |address: Value| move |gateway: &Value| gateway["status"]["addresses"][0]["value"] == address;
    namespace.wait_for("gateway/web", has_address(service["spec"]["clusterIP"].clone())).await;

    assert_static_address_is_served(&namespace).await;

    deploy_tidegate(&format!("--set settings.shared-gateway={}/web", namespace.name)).await;
    set_load_balancer("tidegate", json!([{"hostname": "main.test"}])).await;
    namespace.wait_for("gateway/web", has_address("main.test".into())).await;
    set_load_balancer("tidegate", Value::Null).await;
    namespace.wait_responder(namespace.gateway, "any.test", "/", "app-00001").await;

    deploy_tidegate("").await;
    wait_service(&namespace, |service| service["spec"]["type"] == "LoadBalancer").await;
    namespace.wait_responder(namespace.gateway, "any.test", "/", "NoRoute").await;
}

#[tokio::test]
async fn the_gateway_class_reports_a_gateway_api_version_that_is_too_old() {
    const DEFINITION: &str = "crd/gatewayclasses.gateway.networking.k8s.io";
    const VERSION: &str = "gateway.networking.k8s.io/bundle-version";
    let namespace = Namespace::exclusive("release").await;
    install_crds().await;
    let installed = system_object(DEFINITION).await["metadata"]["annotations"][VERSION].take();
    for (version, status) in
        [(json!("v1.3.0"), Some("False")), (json!("v1.6.1"), Some("True")), (installed, None)]
    {
        let patch = json!({"metadata": {"annotations": {VERSION: version}}});
        kubectl(&format!("patch {DEFINITION} --type merge -p {patch}")).await.assert_success();
        let mentions_version = |class: &Value| {
            let supported = condition(class, "SupportedVersion");
            supported["message"].to_string().contains(version.as_str().unwrap_or("do not state"))
                && status.is_none_or(|status| supported["status"] == status)
        };
        namespace.wait_for("gatewayclass/tidegate", mentions_version).await;
    }
}
