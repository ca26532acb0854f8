//! Back ends that only a cluster has: a scaled auth server under its Service's name, cluster IPs and the cluster's DNS.

use serde_json::json;

use crate::harness::{Ingress, Namespace, PlainApp, body, deploy_tidegate, request};

#[tokio::test]
async fn a_scaled_auth_server_is_woken_under_the_name_of_its_own_service() {
    let namespace = Namespace::new("auth").await;
    namespace.apply(PlainApp::deployment("web")).await;
    namespace.apply(PlainApp::deployment("auth").with_scale_target()).await;
    let (host, url) = (
        namespace.custom_host("web"),
        format!("http://auth.{}.svc.cluster.local/?status=$arg_verdict", namespace.name),
    );
    namespace.apply(Ingress::to(&host, "web").with("auth-url", url).with("service-upstream", true)).await;
    namespace.wait_responder(namespace.gateway, &host, "/?verdict=200", "web").await;
    namespace.wait_replicas("deployment/auth", 0).await;
    for verdict in [200, 403] {
        let asked = request("GET", &host, &format!("/?verdict={verdict}")).body(body("")).unwrap();
        assert_eq!(namespace.send(asked).await.status, verdict);
    }
}

#[tokio::test]
async fn an_external_name_is_resolved_and_never_leads_back_to_the_gateway() {
    let namespace = Namespace::exclusive("external").await;
    namespace.apply(PlainApp::deployment("web")).await;
    deploy_tidegate("--set settings.external-backends=*.cluster.local").await;
    for (name, target) in
        [("good", format!("web.{}", namespace.name)), ("loop", "tidegate-internal.tidegate-system".into())]
    {
        let spec = json!({"type": "ExternalName", "externalName": format!("{target}.svc.cluster.local")});
        namespace
            .apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}))
            .await;
        namespace.apply(Ingress::to(&namespace.custom_host(name), name)).await;
    }
    namespace.wait_responder(namespace.gateway, &namespace.custom_host("good"), "/", "web").await;
    namespace.wait_responder(namespace.gateway, &namespace.custom_host("loop"), "/", "BackendMissing").await;
    deploy_tidegate("").await;
}
