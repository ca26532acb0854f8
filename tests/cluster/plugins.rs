//! What Plugins need of a cluster: their CRD, roles, webhook and watches. The end-to-end tests cover what they do.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::harness::{
    App, Ingress, Namespace, PlainApp, SCALER_ADMIN_PORT, SYSTEM_NAMESPACE, deploy_tidegate, eventually,
    kubectl, plugin, system_object, wait_gateways, with_plugins,
};

const PLUGINS: &str = "tidegate.dev/plugins";
const CRD: &str = "crd/plugins.tidegate.dev";

/// A Plugin that refuses the tests, whose address is not in this range.
fn office() -> Value {
    plugin("office", "source-ranges", json!({"allow": ["192.0.2.0/24"]}))
}

fn users(file: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "users"}, "stringData": {"auth": file}})
}

async fn wait_app(namespace: &Namespace, expected: &str) {
    namespace.wait_responder(namespace.gateway, &namespace.host("app"), "/", expected).await;
}

async fn internal_address() -> SocketAddr {
    let service = system_object("service/tidegate-internal").await;
    SocketAddr::new(service["spec"]["clusterIP"].as_str().unwrap().parse().unwrap(), 80)
}

#[tokio::test]
async fn an_editor_creates_a_plugin_whose_status_and_routes_follow_its_secret() {
    let namespace = App::asleep().service_annotation(PLUGINS, "staff").deploy("plugins").await;
    wait_app(&namespace, "Blocked").await;
    assert!(namespace.wait_warning("RouteBlocked").await.contains("/staff does not exist. Create it"));

    namespace.kubectl("create rolebinding editors --clusterrole edit --user editor").await.assert_success();
    let staff = plugin("staff", "basic-auth", json!({"secretRef": {"name": "users"}}));
    eventually("the role binding", async || {
        namespace.kubectl_with("apply --as editor -f -", &staff).await.is_success.then_some(())
    })
    .await;
    let ready = namespace.wait_condition("plugin/staff", "Ready", "False").await;
    assert!(ready["message"].as_str().unwrap().contains("/users does not exist; create it"), "{ready}");
    let table = namespace.kubectl("get plugins --as editor").await.text();
    let words: Vec<_> = table.split_whitespace().take(9).collect();
    assert_eq!(
        words,
        ["NAME", "TYPE", "READY", "REASON", "AGE", "staff", "basic-auth", "False", "InvalidSecret"]
    );

    namespace.apply(users("ada:$apr1$e/erVzSE$.OVKyWAFxnWlxmCSi0IJ0.")).await;
    namespace.wait_ready("plugin/staff").await;
    wait_app(&namespace, "Unauthorized").await;
    assert_eq!(namespace.object("plugin/staff").await["spec"], staff["spec"], "the config was pruned");

    namespace.apply(users("ada:in the clear")).await;
    wait_app(&namespace, "Blocked").await;
    namespace.kubectl(&format!("annotate ksvc/app {PLUGINS}-")).await.assert_success();
    wait_app(&namespace, "app-00001").await;
}

#[tokio::test]
async fn the_webhook_refuses_an_invalid_plugin_and_one_that_slips_past_it_blocks_its_routes() {
    let namespace = Namespace::new("invalid-plugin").await;
    let invalid = plugin("office", "source-ranges", json!({"alow": ["192.0.2.0/24"]}));
    let refusal = namespace.kubectl_with("apply -f -", &invalid).await.expect_failure();
    assert!(refusal.contains("spec.config.alow") && refusal.contains("did you mean allow?"), "{refusal}");
    let foreign = App::asleep().service_annotation(PLUGINS, "other/office");
    assert!(namespace.kubectl_with("apply -f -", foreign).await.expect_failure().contains("own namespace"));

    namespace.apply(office()).await;
    let namespace = App::asleep().service_annotation(PLUGINS, "office").deploy_in(namespace).await;
    wait_app(&namespace, "Forbidden").await;

    // The webhook does not review what the scalers' account writes, which stands in for an outage of the webhook.
    let scalers = format!("system:serviceaccount:{SYSTEM_NAMESPACE}:tidegate");
    namespace
        .kubectl(&format!("create rolebinding scalers --clusterrole edit --user {scalers}"))
        .await
        .assert_success();
    eventually("the role binding", async || {
        namespace.kubectl_with(&format!("apply --as {scalers} -f -"), &invalid).await.is_success.then_some(())
    })
    .await;
    wait_app(&namespace, "Blocked").await;
    let ready = namespace.wait_condition("plugin/office", "Ready", "False").await;
    assert!(
        ready["message"]
            .as_str()
            .unwrap()
            .starts_with("spec.config.alow: there is no such key; did you mean")
    );

    // No webhook reviews an Ingress.
    let host = namespace.custom_host("foreign");
    namespace.apply(PlainApp::deployment("wiki")).await;
    namespace.apply(with_plugins(Ingress::to(&host, "wiki").0, "other/office")).await;
    namespace.wait_responder(namespace.gateway, &host, "/", "Blocked").await;
}

#[tokio::test]
async fn the_plugins_of_a_scaled_service_run_on_its_ingress_and_its_cluster_local_name() {
    let namespace = Namespace::new("scaled-plugins").await;
    let (host, wiki) = (namespace.custom_host("wiki"), PlainApp::deployment("wiki").with_scale_target());
    namespace
        .apply(format!("{}{}{}", office(), wiki.annotation(PLUGINS, "office"), Ingress::to(&host, "wiki")))
        .await;
    let alias = format!("wiki-tidegate.{}.svc", namespace.name);
    let ways = [(namespace.gateway, &host), (internal_address().await, &alias)];
    for (address, host) in ways {
        namespace.wait_responder(address, host, "/", "Forbidden").await;
    }
    namespace.apply(plugin("office", "source-ranges", json!({"deny": ["192.0.2.0/24"]}))).await;
    for (address, host) in ways {
        namespace.wait_responder(address, host, "/", "wiki").await;
    }
    assert_eq!(
        namespace.object("events --field-selector reason=AnnotationIgnored").await["items"],
        json!([])
    );
}

#[tokio::test]
async fn a_default_plugin_blocks_public_routes_until_it_exists_even_if_its_crd_comes_after_the_pods() {
    let namespace = App::asleep().deploy_in(Namespace::exclusive("default-plugins").await).await;
    kubectl(&format!("delete {CRD}")).await.assert_success();
    let setting = format!("--set settings.default-plugins={}/office", namespace.name);
    deploy_tidegate(&format!(
        "--set crds.install=false --set podAnnotations.run={} {setting}",
        namespace.name
    ))
    .await;
    assert!(!kubectl(&format!("get {CRD}")).await.is_success);
    let pods = wait_gateways(2).await;
    wait_app(&namespace, "Blocked").await;
    assert!(namespace.wait_warning("DefaultPluginUnusable").await.contains("/office does not exist"));
    for pod in &pods {
        pod.wait_metric(SCALER_ADMIN_PORT, "tidegate_default_plugins_unusable", 1.0).await;
    }
    let inside = format!("app.{}.svc", namespace.name);
    namespace.wait_responder(internal_address().await, &inside, "/", "app-00001").await;

    deploy_tidegate(&format!("--set podAnnotations.run={} {setting}", namespace.name)).await;
    kubectl(&format!("wait --for condition=Established {CRD}")).await.assert_success();
    namespace.apply(office()).await;
    wait_app(&namespace, "Forbidden").await;
    assert_eq!(wait_gateways(2).await, pods, "the running pods found the CRD");

    deploy_tidegate("").await;
    wait_app(&namespace, "app-00001").await;
}
