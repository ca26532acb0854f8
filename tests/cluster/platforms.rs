//! The values for OpenShift, private GKE clusters and proxies, and a cluster with another DNS domain.

use std::io::Write;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use crate::harness::{App, Namespace, SYSTEM_NAMESPACE, deploy_tidegate, kubectl, soon, wait_gateways};

/// One test, because each of these settings restarts the pods.
#[tokio::test]
async fn tidegate_works_with_another_user_webhook_port_and_cluster_domain_and_behind_a_proxy() {
    let node = kubectl("get nodes -o jsonpath={.items[0].status.addresses[0].address}").await.text();
    let Ok(proxy) = TcpListener::bind((node.as_str(), 0)).await else {
        // The test runner would capture `eprintln!`, and hide that the test was skipped.
        return writeln!(std::io::stderr(), "SKIPPED: the proxy needs the tests to run on the node").unwrap();
    };
    let namespace = App::asleep().deploy_in(Namespace::exclusive("platforms").await).await;
    let patch_pods = async |pod: Value| {
        let patch = json!({"spec": {"template": {"spec": pod}}});
        kubectl(&format!("-n {SYSTEM_NAMESPACE} patch deployment/tidegate --type merge -p {patch}"))
            .await
            .assert_success();
    };
    let searches = [&format!("{SYSTEM_NAMESPACE}.svc.corp.test"), "svc.corp.test", "corp.test"];
    let resolver = json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": [node], "searches": searches}});
    patch_pods(resolver).await;
    let variable =
        format!("scaler.env[0].name=HTTPS_PROXY,scaler.env[0].value=http://{}", proxy.local_addr().unwrap());
    // This also checks the new webhook port, because it waits until the webhook refuses an object.
    deploy_tidegate(&format!("--set webhookPort=10250,runAsUser=60000,{variable}")).await;
    wait_gateways(2).await;

    let checks = std::panic::AssertUnwindSafe(async {
        let inside = format!("http://app.{}.svc.corp.test", namespace.name);
        namespace.wait_for("ksvc/app", |app| app["status"]["address"]["url"] == inside).await;
        let internal = format!("tidegate-internal.{SYSTEM_NAMESPACE}.svc.corp.test");
        namespace.wait_for("service/app", |alias| alias["spec"]["externalName"] == internal).await;
        assert_eq!(namespace.get("app", "/").await.status, 200);

        namespace.apply(App::asleep().container("image", "registry.test/app:1")).await;
        let (stream, _) = soon("a call to the proxy", proxy.accept()).await.unwrap();
        let request = BufReader::new(stream).lines().next_line().await.unwrap().unwrap();
        assert_eq!(request, "CONNECT registry.test:443 HTTP/1.1");
        namespace.kubectl("delete ksvc/app").await.assert_success();
    });
    // The other tests need the usual installation back, even if a check fails.
    let outcome = futures::FutureExt::catch_unwind(checks).await;
    patch_pods(json!({"dnsPolicy": "ClusterFirst", "dnsConfig": null})).await;
    deploy_tidegate("").await;
    outcome.unwrap();
}
