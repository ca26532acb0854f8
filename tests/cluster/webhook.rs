//! The admission webhook, as a client of the API server sees it.

use serde_json::{Value, json};

use crate::harness::{
    Namespace, SCALER_ADMIN_PORT, SYSTEM_NAMESPACE, eventually, kubectl, service, system_object, tidegate,
    wait_gateways,
};

const CREATOR: &str = "serving.knative.dev/creator";
const LAST_MODIFIER: &str = "serving.knative.dev/lastModifier";

fn with_container_field(field: &str, value: Value) -> Value {
    let mut app = service("app");
    app["spec"]["template"]["spec"]["containers"][0][field] = value;
    app
}

#[tokio::test]
async fn defaults_are_stored_and_applying_again_changes_nothing() {
    let namespace = Namespace::new("defaults").await;
    let app = with_container_field("resources", json!({"limits": {"cpu": 0.5}}));
    namespace.apply(&app).await;
    namespace.apply(&app).await;

    let stored = namespace.object("ksvc/app").await;
    assert_eq!(stored["metadata"]["generation"], 1);
    assert_eq!(stored["spec"]["traffic"], json!([{"latestRevision": true, "percent": 100}]));
    assert_eq!(stored["spec"]["template"]["spec"]["timeoutSeconds"], 300);
    assert_eq!(stored["spec"]["template"]["spec"]["containers"][0]["name"], "user-container");
}

#[tokio::test]
async fn authors_are_recorded_and_children_inherit_them() {
    let namespace = Namespace::new("authors").await;
    namespace
        .kubectl("create rolebinding editors --clusterrole edit --user first --user second")
        .await
        .assert_success();
    eventually("the role binding", async || {
        namespace.kubectl("auth can-i create ksvc --as first").await.is_success.then_some(())
    })
    .await;
    namespace.kubectl_with("apply --as first -f -", service("app")).await.assert_success();
    namespace
        .kubectl_with("apply --as second -f -", with_container_field("workingDir", json!("/tmp")))
        .await
        .assert_success();

    for object in ["ksvc/app", "configuration/app", "route.serving.knative.dev/app"] {
        let stored = namespace
            .wait_for(object, |object| object["metadata"]["annotations"][LAST_MODIFIER] == "second")
            .await;
        assert_eq!(stored["metadata"]["annotations"][CREATOR], "first", "{object}");
    }
}

#[tokio::test]
async fn a_refusal_names_the_field_and_the_fix() {
    let namespace = Namespace::new("refusals").await;
    for (field, value, words) in [
        ("env", json!([{"name": "PORT", "value": "1"}]), ["containers[0].env[0].name", "containerPort"]),
        (
            "lifecycle",
            json!({"preStop": {"sleep": {"seconds": 1}}}),
            ["containers[0].lifecycle", "remove it"],
        ),
        ("ports", json!([{"name": "arbitrary"}]), ["containers[0].ports[0].name", "http1 or h2c"]),
    ] {
        let refusal =
            namespace.kubectl_with("apply -f -", with_container_field(field, value)).await.expect_failure();
        assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
    }
}

#[tokio::test]
async fn a_named_template_cannot_change() {
    let namespace = Namespace::new("named").await;
    let mut app = service("app");
    app["spec"]["template"]["metadata"] = json!({"name": "app-one"});
    namespace.apply(&app).await;
    namespace.apply(&app).await;
    app["spec"]["template"]["spec"]["timeoutSeconds"] = json!(10);
    let refusal = namespace.kubectl_with("apply -f -", app).await.expect_failure();
    assert!(refusal.contains("its name did not"), "{refusal}");
}

#[tokio::test]
async fn a_misspelt_annotation_gets_a_warning() {
    let namespace = Namespace::new("warnings").await;
    let mut app = service("app");
    app["spec"]["template"]["metadata"] = json!({"annotations": {"autoscaling.knative.dev/max-scael": "1"}});
    let output = namespace.kubectl_with("apply --dry-run=server -f -", app).await;
    assert!(
        output.is_success && output.stderr.contains(r#"did you mean "autoscaling.knative.dev/max-scale""#),
        "{output:?}"
    );
}

#[tokio::test]
async fn deleting_the_secret_rotates_the_ca_everywhere() {
    let namespace = Namespace::exclusive("rotation").await;
    let before = system_object("secret/tidegate-certificates").await["data"]["ca.crt"].take();
    kubectl(&format!("-n {SYSTEM_NAMESPACE} delete secret tidegate-certificates")).await.assert_success();

    eventually("both configurations to trust the new authority", async || {
        let objects = "secret/tidegate-certificates mutatingwebhookconfiguration/tidegate validatingwebhookconfiguration/tidegate";
        let output = kubectl(&format!("-n {SYSTEM_NAMESPACE} get {objects} -o jsonpath={{..ca\\.crt}},{{..caBundle}}")).await;
        let seen: Vec<_> = output.stdout.split([',', ' ']).collect();
        (seen.len() == 3 && seen.iter().all(|bundle| *bundle == seen[0] && *bundle != before)).then_some(())
    })
    .await;
    let invalid = with_container_field("tty", json!(true));
    eventually("the webhook to be trusted again", async || {
        namespace
            .kubectl_with("apply --dry-run=server -f -", &invalid)
            .await
            .stderr
            .contains("tty")
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_webhook_that_the_api_server_cannot_reach_is_reported_until_it_can() {
    const UNREACHABLE: &str = "tidegate_webhook_unreachable";
    let _namespace = Namespace::exclusive("unreachable").await;
    let pods = wait_gateways(2).await;
    let set_port = async |port: u16| {
        let patch =
            json!([{"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": port}]);
        kubectl(&format!("patch mutatingwebhookconfiguration/tidegate --type json -p {patch}"))
            .await
            .assert_success();
    };
    let events = format!("-n {SYSTEM_NAMESPACE} get events --field-selector reason=WebhookUnreachable");
    kubectl(&events.replace(" get ", " delete ")).await.assert_success();

    set_port(444).await;
    let warning = std::panic::AssertUnwindSafe(async {
        for pod in &pods {
            pod.wait_metric(SCALER_ADMIN_PORT, UNREACHABLE, 1.0).await;
        }
        tidegate("status").await.stderr
    });
    // The other tests need the webhook back, even if a check fails.
    let warning = futures::FutureExt::catch_unwind(warning).await;
    set_port(443).await;
    let warning = warning.unwrap();
    assert!(warning.contains("warning: The API server cannot call the webhook"), "{warning}");
    eventually("the Event", async || kubectl(&events).await.text().contains("port 8443").then_some(())).await;
    for pod in &pods {
        pod.wait_metric(SCALER_ADMIN_PORT, UNREACHABLE, 0.0).await;
    }
}
