//! The objects that each release left in a cluster, as `tests/releases/*/cluster.jsonl` keeps them.

use std::fs;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};

use futures::FutureExt;
use serde_json::{Value, json};

use super::apps;
use crate::harness::{
    Namespace, SYSTEM_NAMESPACE, app_image, deploy_tidegate, gateway_address, helm, kubectl, wait_gateways,
};
use crate::takeover::snapshot::create_all;

const FILE: &str = "cluster.jsonl";
// Placeholders in the file, for the test's namespace and image.
const NAMESPACE: &str = "recorded-namespace";
const IMAGE: &str = "dev.local/testapp:test";

#[tokio::test]
async fn what_each_release_left_in_a_cluster_keeps_working() {
    let entries = fs::read_dir("tests/releases").unwrap().map(|entry| entry.unwrap().path());
    let releases = Vec::from_iter(entries.filter(|path| path.is_dir()));
    assert!(!releases.is_empty());
    for release in releases {
        let mut namespace = Namespace::exclusive("stored").await;
        helm(&format!("uninstall tidegate -n {SYSTEM_NAMESPACE} --cascade foreground --wait"))
            .await
            .assert_success();
        let restored = AssertUnwindSafe(async {
            restore(&namespace, &release.join(FILE)).await;
            apps::invariants(&namespace).await
        });
        // The other tests need Tidegate back, even if the restore failed.
        let before = restored.catch_unwind().await;
        deploy_tidegate("").await;
        namespace.gateway = gateway_address().await;
        apps::assert_unaffected(&namespace, &before.unwrap()).await;
    }
}

/// Pods cannot be restored, so the Deployments make new ones, and the draining one gets the recorded annotations.
async fn restore(namespace: &Namespace, file: &Path) {
    let text =
        fs::read_to_string(file).unwrap().replace(NAMESPACE, &namespace.name).replace(IMAGE, &app_image());
    let (objects, pod) = text.trim_end().rsplit_once('\n').unwrap();
    create_all(namespace, objects.to_owned()).await;
    namespace.kubectl("wait --for condition=Available deployment --all --timeout 60s").await.assert_success();
    let recorded: Value = serde_json::from_str(pod).unwrap();
    let patch = json!({"metadata": {"annotations": recorded["metadata"]["annotations"]}});
    let pod = apps::draining_pod(namespace).await.unwrap();
    let name = pod["metadata"]["name"].as_str().unwrap();
    namespace
        .kubectl_with(&format!("patch pod {name} --type merge --patch-file /dev/stdin"), patch)
        .await
        .assert_success();
}

#[tokio::test]
#[ignore = "writes a release's file; run tests/releases/record"]
async fn record() {
    let build = PathBuf::from(std::env::var("TIDEGATE_TEST_RECORD").expect("run tests/releases/record"));
    let namespace = Namespace::exclusive("record").await;
    let [request] = apps::deploy_all(&namespace, [&wait_gateways(2).await[0]]).await;

    let claim =
        kubectl(&format!("get clusterdomainclaim {} -o json", namespace.custom_host("wiki"))).await.json();
    let mut list = namespace.object("ksvc,cfg,rev,rt,deployments,services,ingresses.networking.k8s.io").await;
    let mut objects = vec![claim];
    objects.append(list["items"].as_array_mut().unwrap());
    objects.extend(apps::draining_pod(&namespace).await);
    request.finish().await;

    let text =
        String::from_iter(objects.into_iter().map(|object| format!("{}\n", without_server_fields(object))));
    let file = Path::new("tests/releases").join(build.file_name().unwrap()).join(FILE);
    fs::write(file, text.replace(&namespace.name, NAMESPACE).replace(&app_image(), IMAGE)).unwrap();
}

/// The object without what Kubernetes itself assigns.
fn without_server_fields(mut object: Value) -> Value {
    let mut assigned = vec![
        ("/metadata", "resourceVersion"),
        ("/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration"),
        ("/spec", "clusterIP"),
        ("/spec", "clusterIPs"),
    ];
    if ["Deployment", "Pod"].iter().any(|kind| object["kind"] == *kind) {
        assigned.extend([("", "status"), ("/metadata", "generation")]);
    }
    for (parent, key) in assigned {
        if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
            fields.remove(key);
        }
    }
    object
}
