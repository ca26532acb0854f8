//! A Service that an HPA or KEDA scales.

use serde_json::{Value, json};

use crate::harness::{Namespace, PlainApp, condition, kubectl, kubectl_with, service};

const PAUSED: &str = "autoscaling.keda.sh/paused";

fn scaled_by(class: &str) -> Value {
    let mut app = service("app");
    app["spec"]["template"]["metadata"]["annotations"]["autoscaling.knative.dev/class"] = class.into();
    app
}

async fn set_stopped(namespace: &Namespace, stopped: bool) {
    namespace
        .kubectl(&format!("annotate --overwrite ksvc/app serving.knative.dev/stopped={stopped}"))
        .await
        .assert_success();
}

async fn wait_replicas(namespace: &Namespace, replicas: u32) {
    namespace.wait_replicas("deployment/app-00001-deployment", replicas).await;
}

/// Installs a ScaledObject CRD with no schema. KEDA itself does not run.
async fn install_keda_crd() {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "scaledobjects.keda.sh"},
        "spec": {
            "group": "keda.sh",
            "scope": "Namespaced",
            "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    });
    let created = kubectl_with("create -f -", definition).await;
    assert!(created.is_success || created.stderr.contains("AlreadyExists"), "{}", created.stderr);
    kubectl("wait --for condition=Established crd/scaledobjects.keda.sh").await.assert_success();
}

fn scaled_object(name: &str, deployment: &str, annotations: Value) -> Value {
    json!({
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"scaleTargetRef": {"name": deployment}},
    })
}

#[tokio::test]
async fn a_stop_takes_the_hpa_class_to_zero_and_a_resume_brings_its_minimum_back() {
    let namespace = Namespace::new("hpa-stop").await;
    let mut app = scaled_by("hpa.autoscaling.knative.dev");
    app["spec"]["template"]["metadata"]["annotations"]["autoscaling.knative.dev/min-scale"] = "2".into();
    namespace.apply(app).await;
    namespace.wait_ready("ksvc/app").await;

    set_stopped(&namespace, true).await;
    wait_replicas(&namespace, 0).await;
    assert_eq!(namespace.get("app", "/").await.status, 503);
    assert_eq!(namespace.object("hpa/app-00001").await["spec"]["minReplicas"], 2);

    set_stopped(&namespace, false).await;
    wait_replicas(&namespace, 2).await;
}

#[tokio::test]
async fn a_stop_pauses_keda_and_a_resume_releases_only_that_pause() {
    let namespace = Namespace::new("keda").await;
    namespace.apply(scaled_by("keda.example.com")).await;
    install_keda_crd().await;
    // Tidegate visits these in the order of their names. Once `running` is paused, it has seen the other two.
    let items = [
        scaled_object("elsewhere", "another", json!({})),
        scaled_object("paused-by-its-owner", "app-00001-deployment", json!({PAUSED: "true"})),
        scaled_object("running", "app-00001-deployment", json!({})),
    ];
    namespace
        .kubectl_with("create -f -", json!({"apiVersion": "v1", "kind": "List", "items": items}))
        .await
        .assert_success();
    namespace.wait_ready("ksvc/app").await;
    let others = async || namespace.object("scaledobject elsewhere paused-by-its-owner").await;
    let before = others().await;

    set_stopped(&namespace, true).await;
    namespace
        .wait_for("scaledobject/running", |scaled_object| {
            scaled_object["metadata"]["annotations"][PAUSED] == "true"
        })
        .await;
    wait_replicas(&namespace, 0).await;
    // This simulates a late write from KEDA, decided before it saw the pause.
    namespace.kubectl("scale deployment/app-00001-deployment --replicas 1").await.assert_success();
    wait_replicas(&namespace, 0).await;

    set_stopped(&namespace, false).await;
    namespace
        .wait_for("scaledobject/running", |scaled_object| scaled_object["metadata"]["annotations"].is_null())
        .await;
    assert_eq!(others().await, before);
    assert_eq!(namespace.get("app", "/").await.status, 200);
}

#[tokio::test]
async fn a_scaled_object_that_would_remove_a_woken_pod_is_named_until_it_is_corrected() {
    let namespace = Namespace::new("keda-zero").await;
    install_keda_crd().await;
    namespace.apply(scaled_object("of-app", "app-00001-deployment", json!({}))).await;
    namespace.apply(scaled_object("of-wiki", "wiki", json!({}))).await;
    namespace
        .apply(format!(
            "{}{}",
            scaled_by("keda.example.com"),
            PlainApp::deployment("wiki").with_scale_target()
        ))
        .await;
    let cases = [
        ("of-app", "revision/app-00001", "ScaleContested"),
        ("of-wiki", "service/wiki", "tidegate.dev/ScaleContested"),
    ];
    for (name, object, type_) in cases {
        let found = namespace
            .wait_for(object, |object| condition(object, type_)["reason"] == "KedaScalesToZero")
            .await;
        let contested = condition(&found, type_);
        assert!(
            contested["status"] == "True" && contested["message"].as_str().unwrap().contains(name),
            "{contested}"
        );
    }
    namespace
        .kubectl(r#"patch scaledobject of-app of-wiki --type merge -p {"spec":{"minReplicaCount":1}}"#)
        .await
        .assert_success();
    for (_, object, type_) in cases {
        namespace.wait_for(object, |object| condition(object, type_).is_null()).await;
    }
}
