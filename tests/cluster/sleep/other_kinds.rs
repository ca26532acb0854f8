//! Scale targets that are neither Deployments nor StatefulSets.

use serde_json::json;

use crate::harness::{Namespace, PlainApp, SYSTEM_NAMESPACE, assert_served, kubectl, kubectl_with, tidegate};

/// Gives Tidegate the rights that the chart's `scaleTargets` would, in this namespace alone.
async fn allow(namespace: &Namespace, group: &str, resource: &str) {
    let rules = json!([
        {"apiGroups": [group], "resources": [resource], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [group], "resources": [format!("{resource}/scale")], "verbs": ["get", "update"]},
    ]);
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "scale"}, "rules": rules});
    namespace.apply(role).await;
    let binding =
        format!("create rolebinding scale --role scale --serviceaccount {SYSTEM_NAMESPACE}:tidegate");
    namespace.kubectl(&binding).await.assert_success();
}

#[tokio::test]
async fn a_replica_set_is_served_as_it_is_until_tidegate_has_the_rights_and_then_sleeps_and_wakes() {
    let namespace = Namespace::new("replica-set").await;
    namespace.serve_wiki(&PlainApp::new("ReplicaSet", "wiki").with_scale_target()).await;
    assert!(namespace.wait_reason("wiki", "Ready", "TargetForbidden").await.contains("scaleTargets"));
    allow(&namespace, "apps", "replicasets").await;
    namespace.wait_replicas("replicaset/wiki", 0).await;
    assert_served(&namespace.get_wiki("/").await);
    tidegate(&format!("stop wiki --wait -n {}", namespace.name)).await.assert_success();
    assert_eq!(namespace.object("replicaset/wiki").await["status"]["replicas"], 0);
}

/// The test stands in for the operator. Its resource has no pod template, no selector, and its count in a field of
/// another name.
#[tokio::test]
async fn a_custom_resource_is_scaled_once_its_definition_exists() {
    let namespace = Namespace::new("custom").await;
    let group = format!("{}.test", namespace.name);
    let mut app = PlainApp::deployment("wiki").with_scale_target();
    app = app.annotation("tidegate.dev/scale-target", &format!("Farm.{group}/wiki"));
    namespace.serve_wiki(&app).await;
    namespace.wait_reason("wiki", "Ready", "TargetNotFound").await;

    let version = json!({
        "name": "v1alpha1", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        "subresources": {"scale": {"specReplicasPath": ".spec.instances", "statusReplicasPath": ".status.instances"}},
    });
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("farms.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Farm", "plural": "farms"}, "versions": [version]},
    });
    kubectl_with("apply -f -", definition).await.assert_success();
    kubectl(&format!("wait --for condition=Established crd/farms.{group}")).await.assert_success();
    let farm = json!({"apiVersion": format!("{group}/v1alpha1"), "kind": "Farm", "metadata": {"name": "wiki"}, "spec": {"instances": 1}});
    namespace.apply(farm).await;
    allow(&namespace, &group, "farms").await;
    assert!(
        namespace.wait_reason("wiki", "Ready", "TargetUnsuitable").await.contains("targetPort as a number")
    );
    app.service["spec"]["ports"][0]["targetPort"] = 8080.into();
    namespace.apply(&app.service).await;

    let operate = async |instances: u32| {
        namespace
            .wait_for(&format!("farms.{group}/wiki"), |farm| farm["spec"]["instances"] == instances)
            .await;
        namespace.kubectl(&format!("scale deployment/wiki --replicas {instances}")).await.assert_success();
    };
    operate(0).await;
    namespace.kubectl("wait --for delete pods -l app=wiki").await.assert_success();
    let (reply, ()) = tokio::join!(namespace.get_wiki("/"), operate(1));
    assert_served(&reply);
    kubectl(&format!("delete crd farms.{group} --wait=false")).await.assert_success();
}
