//! The chart: what it grants, what it refuses, and what it leaves behind.

use serde_json::json;

use crate::harness::{
    Namespace, SYSTEM_NAMESPACE, app_image, deploy_tidegate, eventually, helm, kubectl, service,
    system_object, tidegate_image,
};

#[tokio::test]
async fn the_pods_run_restricted_and_only_the_scaler_has_a_token() {
    let _namespace = Namespace::new("restricted").await;
    let system = system_object(&format!("namespace/{SYSTEM_NAMESPACE}")).await;
    assert_eq!(system["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");
    let pods = system_object("pods -l app.kubernetes.io/name=tidegate").await;
    let pod = &pods["items"][0]["spec"];
    let has_token =
        |container: &serde_json::Value| container["volumeMounts"].to_string().contains("serviceaccount");
    assert_eq!([&pod["initContainers"][0]["name"], &pod["containers"][0]["name"]], ["scaler", "gateway"]);
    assert!(has_token(&pod["initContainers"][0]) && !has_token(&pod["containers"][0]), "{pod:#}");
}

#[tokio::test]
async fn the_first_example_runs_from_tidegates_own_image() {
    let namespace = Namespace::new("example").await;
    let example = include_str!("../../conf/examples/hello.yaml");
    namespace.apply(example.replace("image: tidegate", &format!("image: {}", tidegate_image()))).await;
    namespace.wait_ready("ksvc/hello").await;
    assert_eq!(namespace.get("hello", "/").await.text(), "Hello World!\n");
}

#[tokio::test]
async fn the_scaler_has_the_permissions_that_it_needs_and_no_others() {
    let namespace = Namespace::new("rbac").await;
    for (action, expected) in [
        ("update ksvc --subresource status", "yes"),
        ("update deployments --subresource scale", "yes"),
        ("get pods --subresource log", "yes"),
        ("update ksvc", "no"),
        ("delete ksvc", "no"),
        ("list secrets", "no"),
        ("watch secrets", "no"),
        ("create secrets", "no"),
        ("create pods", "no"),
        ("patch mutatingwebhookconfigurations/another", "no"),
    ] {
        let output = namespace
            .kubectl(&format!("auth can-i {action} --as system:serviceaccount:{SYSTEM_NAMESPACE}:tidegate"))
            .await;
        assert_eq!(output.stdout.trim(), expected, "{action}");
    }
}

#[tokio::test]
async fn kubectl_knows_knatives_short_names_and_columns() {
    let namespace = Namespace::new("columns").await;
    namespace.apply(service("app")).await;
    namespace.wait_ready("ksvc/app").await;
    for (short_name, words) in [
        ("ksvc", ["LATESTREADY", "app-00001", &namespace.host("app")]),
        ("rt", ["URL", "True", &namespace.host("app")]),
        ("cfg", ["LATESTCREATED", "True", "app-00001"]),
        ("rev", ["CONFIG NAME", "ACTUAL REPLICAS", " app "]),
    ] {
        let table = namespace.kubectl(&format!("get {short_name}")).await.text();
        assert!(words.iter().all(|word| table.contains(word)), "{table}");
    }
}

#[tokio::test]
async fn install_yaml_is_accepted_by_a_client_side_apply() {
    let _namespace = Namespace::new("plain").await;
    let applied = kubectl("apply --dry-run=server -f conf/install.yaml").await;
    assert!(applied.is_success && !applied.stderr.contains("PodSecurity"), "{applied:?}");
}

#[tokio::test]
async fn the_chart_refuses_to_install_beside_knatives_controller_or_autoscaler() {
    let namespace = Namespace::exclusive("knative").await;
    let labels =
        json!({"app.kubernetes.io/name": "knative-serving", "app.kubernetes.io/component": "controller"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "controller", "image": app_image()}]}});
    let controller = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "controller", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    });
    let upgrade =
        format!("upgrade tidegate conf/helm/tidegate -n {SYSTEM_NAMESPACE} --reuse-values --dry-run=server");
    namespace.apply(controller).await;
    let beside_running = helm(&upgrade).await;
    namespace
        .kubectl("label --overwrite deployment/controller app.kubernetes.io/component=autoscaler")
        .await
        .assert_success();
    let beside_autoscaler = helm(&upgrade).await;
    namespace.kubectl("scale deployment/controller --replicas 0").await.assert_success();
    assert!(beside_autoscaler.expect_failure().contains("docs/guides/migrating.md"));
    assert!(
        beside_running
            .expect_failure()
            .contains(&format!("running as Deployment {}/controller", namespace.name))
    );
    helm(&upgrade).await.assert_success();
}

#[tokio::test]
async fn services_outlive_an_uninstall_and_serve_again_afterwards() {
    let mut namespace = Namespace::exclusive("uninstall").await;
    namespace.apply(service("app")).await;
    namespace.wait_ready("ksvc/app").await;
    let uids = "get ksvc/app revision/app-00001 deployment/app-00001-deployment -o jsonpath={.items[*].metadata.uid}";
    let before = namespace.kubectl(uids).await.text();

    helm(&format!("uninstall tidegate -n {SYSTEM_NAMESPACE} --cascade foreground --wait"))
        .await
        .assert_success();
    let while_uninstalled = namespace.kubectl(uids).await;
    deploy_tidegate("").await;

    assert_eq!(while_uninstalled.text(), before);
    namespace.gateway = crate::harness::gateway_address().await;
    eventually("the new Service's address", async || {
        tokio::net::TcpStream::connect(namespace.gateway).await.ok()
    })
    .await;
    assert_eq!(namespace.get("app", "/").await.status, 200);
    assert_eq!(namespace.kubectl(uids).await.text(), before);
}

#[tokio::test]
async fn new_settings_apply_live_and_leave_the_certificates_alone() {
    let namespace = Namespace::exclusive("settings").await;
    let untouched = "secret/tidegate-certificates mutatingwebhookconfiguration/tidegate validatingwebhookconfiguration/tidegate";
    let versions =
        format!("-n {SYSTEM_NAMESPACE} get {untouched} -o jsonpath={{.items[*].metadata.resourceVersion}}");
    let generation = async || system_object("deployment/tidegate").await["metadata"]["generation"].take();
    let before = (kubectl(&versions).await.text(), generation().await);
    let default_timeout_becomes = async |seconds: u32| {
        eventually("the new default", async || {
            let admitted =
                namespace.kubectl_with("create --dry-run=server -o json -f -", service("app")).await.json();
            (admitted["spec"]["template"]["spec"]["timeoutSeconds"] == seconds).then_some(())
        })
        .await;
    };

    deploy_tidegate("--set settings.revision-timeout-seconds=50").await;
    default_timeout_becomes(50).await;
    deploy_tidegate("").await;
    default_timeout_becomes(300).await;

    assert_eq!((kubectl(&versions).await.text(), generation().await), before);
}

#[tokio::test]
async fn knatives_roles_are_installed_but_one_that_knative_left_is_not_touched() {
    const ADMIN: &str = "clusterrole/knative-serving-namespaced-admin";
    let namespace = Namespace::exclusive("roles").await;
    for (label, action) in [("podspecable", "patch ksvc"), ("addressable", "get ksvc")] {
        let role =
            kubectl(&format!("get clusterroles -l duck.knative.dev/{label}=true -o name")).await.text();
        let (_, role) = role.trim().split_once('/').unwrap();
        namespace
            .kubectl(&format!("create rolebinding {label} --clusterrole {role} --user {label}"))
            .await
            .assert_success();
        wait_allowed(&namespace, label, action).await;
    }
    namespace
        .kubectl("create rolebinding func --clusterrole knative-serving-namespaced-admin --user func")
        .await
        .assert_success();
    wait_allowed(&namespace, "func", "create ksvc").await;

    // As in a migration from Knative: the role exists, but the Helm release has never owned it.
    deploy_tidegate("--set knativeRoles=false").await;
    kubectl(&format!("delete {ADMIN}")).await.assert_success();
    kubectl("create clusterrole knative-serving-namespaced-admin --verb get --resource ksvc")
        .await
        .assert_success();
    let left = system_object(ADMIN).await;
    deploy_tidegate("").await;
    let after = system_object(ADMIN).await;
    kubectl(&format!("delete {ADMIN}")).await.assert_success();
    deploy_tidegate("").await;
    assert_eq!(after, left);
    wait_allowed(&namespace, "func", "create ksvc").await;
}

async fn wait_allowed(namespace: &Namespace, user: &str, action: &str) {
    let can_i = format!("auth can-i {action} --as {user}");
    eventually(&can_i, async || namespace.kubectl(&can_i).await.is_success.then_some(())).await;
}
