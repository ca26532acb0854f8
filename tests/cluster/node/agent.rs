//! `tidegate agent`, as the chart runs it.

use serde_json::{Value, json};

use crate::harness::{
    App, Namespace, PlainApp, SCALER_ADMIN_PORT, SYSTEM_NAMESPACE, SwapFile, deploy_tidegate, eventually,
    helm, kubectl, mebibytes_in, pod_of, wait_gateways, wait_leader_and_follower,
};

async fn swapped(namespace: &Namespace, pod: &str) -> u64 {
    mebibytes_in(&namespace.kubectl(&format!("exec {pod} -- cat /proc/1/status")).await.text(), "VmSwap")
}

fn memory_request(pod: &Value) -> f64 {
    let request = &pod["status"]["containerStatuses"][0]["resources"]["requests"]["memory"];
    tidegate_api::parse_quantity(request.as_str().unwrap()).unwrap() / f64::from(1 << 20)
}

#[tokio::test]
async fn the_agent_pages_out_the_dozing_pod_alone_and_its_removal_harms_nobody() {
    let namespace = Namespace::exclusive("agent").await;
    let ballast = json!([{"name": "APP_BALLAST_MIB", "value": "100"}]);
    namespace.apply(PlainApp::deployment("other").container("env", ballast.clone())).await;
    let app =
        App::new().annotation("tidegate.dev/sleep", "doze").annotation("tidegate.dev/idle-timeout", "3s");
    let resources = json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}});
    namespace.apply(app.container("env", ballast).container("resources", resources)).await;
    let privileged = format!(
        "label --overwrite namespace {SYSTEM_NAMESPACE} pod-security.kubernetes.io/enforce=privileged"
    );
    kubectl(&privileged).await.assert_success();
    let upgrade = format!(
        "upgrade tidegate conf/helm/tidegate -n {SYSTEM_NAMESPACE} --reuse-values --set agent.enabled=true"
    );
    helm(&upgrade).await.assert_success();
    namespace.wait_ready("ksvc/app").await;
    let pod = pod_of(&namespace.get("app", "/").await);
    if !SwapFile::machine_has_swap() {
        assert!(namespace.wait_warning("NoSwap").await.contains("Give it a swap file"));
    }

    let _swap = SwapFile::new();
    let shrunk = namespace.wait_for(&format!("pod/{pod}"), |pod| memory_request(pod) <= 32.0).await;
    assert_eq!(shrunk["spec"]["containers"][0]["resources"]["limits"]["memory"], "256Mi");
    assert!(swapped(&namespace, &pod).await >= 85);
    assert_eq!(swapped(&namespace, "deployment/other").await, 0);
    let (leader, _) = wait_leader_and_follower(&wait_gateways(2).await).await;
    for metric in ["tidegate_freed_memory_bytes", "tidegate_freed_memory_request_bytes"] {
        let freed = async || leader.metric(SCALER_ADMIN_PORT, metric).await.filter(|bytes| *bytes > 85e6);
        eventually(metric, freed).await;
    }
    let agent = format!("--as system:serviceaccount:{SYSTEM_NAMESPACE}:tidegate-agent");
    assert_eq!(namespace.kubectl(&format!("auth can-i patch pods {agent}")).await.stdout, "no\n");

    deploy_tidegate("").await;
    kubectl(&format!(
        "-n {SYSTEM_NAMESPACE} wait --for delete pods -l app.kubernetes.io/name=tidegate-agent"
    ))
    .await
    .assert_success();
    assert_eq!(namespace.get("app", "/ballast").await.json(), true);
    let grown = namespace.wait_for(&format!("pod/{pod}"), |pod| memory_request(pod) == 128.0).await;
    assert_eq!(grown["status"]["containerStatuses"][0]["restartCount"], 0);
}
