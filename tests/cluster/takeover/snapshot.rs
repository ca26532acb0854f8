//! Restores the objects that Knative Serving 1.23 with Kourier left in a namespace.
//!
//! They were read with `kubectl get`, owners first. The internal kinds are cut down to their metadata,
//! some of them to two Revisions, and the test app stands in for queue-proxy.

use serde_json::{Value, json};

use crate::harness::{Namespace, app_image, kubectl, kubectl_with};

const OBJECTS: &str = include_str!("left-by-knative.jsonl");
const INTERNAL_KINDS: [(&str, &str, &str); 5] = [
    ("networking", "Ingress", "ingresses"),
    ("networking", "ServerlessService", "serverlessservices"),
    ("autoscaling", "PodAutoscaler", "podautoscalers"),
    ("autoscaling", "Metric", "metrics"),
    ("caching", "Image", "images"),
];

/// The internal kinds, as `kubectl get` takes them.
pub fn internal_kinds() -> String {
    INTERNAL_KINDS.map(|(group, _, plural)| format!("{plural}.{group}.internal.knative.dev")).join(",")
}

/// The DomainMapping's host, which no other run may share.
pub fn mapped_host(namespace: &Namespace) -> String {
    format!("{}.example.org", namespace.name)
}

/// No scaler may be running, because it would reconcile a half-restored namespace.
pub async fn restore(namespace: &Namespace) {
    install_internal_crds().await;
    let text = OBJECTS
        .replace("legacy", &namespace.name)
        .replace("shop.example.org", &mapped_host(namespace))
        .replace("dev.local/testapp:test", &app_image());
    create_all(namespace, text).await;
}

/// Creates the object on each line of `text`. Owners come first, and objects of one kind together.
pub async fn create_all(namespace: &Namespace, mut text: String) {
    let parse =
        |text: &str| Vec::<Value>::from_iter(text.lines().map(|line| serde_json::from_str(line).unwrap()));
    let mut start = 0;
    for of_one_kind in parse(&text).chunk_by(|a, b| a["kind"] == b["kind"]) {
        let objects = &parse(&text)[start..][..of_one_kind.len()];
        start += objects.len();
        // Later objects refer to these UIDs in owner references, labels and selectors, so they get the new ones.
        for (old, new) in objects.iter().zip(create(namespace, objects).await) {
            text = text.replace(old["metadata"]["uid"].as_str().unwrap(), &new);
        }
    }
}

/// Gives the objects their generations and status too, and returns their new UIDs.
async fn create(namespace: &Namespace, objects: &[Value]) -> Vec<String> {
    let generation = |object: &Value| object["metadata"]["generation"].as_u64().unwrap_or(1);
    // Only a change of spec raises the generation. So the spec alternates between empty and real until the object
    // has its recorded generation, and the last step is the real one.
    let at_generation = |step: u64| {
        let items = objects.iter().filter(|object| generation(object) >= step).map(|object| {
            let mut item = object.clone();
            item["metadata"].as_object_mut().unwrap().remove("uid");
            if (generation(object) - step) % 2 == 1 {
                item["spec"] = json!({});
            }
            item
        });
        list(items)
    };
    let create = "create --field-manager controller -f - -o jsonpath={.metadata.uid},";
    let uids = namespace.kubectl_with(create, at_generation(1)).await.text();
    for step in 2..=objects.iter().map(generation).max().unwrap() {
        namespace.kubectl_with("replace -f -", at_generation(step)).await.assert_success();
    }
    if objects[0].get("status").is_some() {
        namespace.kubectl_with("replace --subresource status -f -", at_generation(1)).await.assert_success();
    }
    uids.split_terminator(',').map(str::to_owned).collect()
}

async fn install_internal_crds() {
    for (group, kind, plural) in INTERNAL_KINDS {
        let group = format!("{group}.internal.knative.dev");
        let name = format!("{plural}.{group}");
        let open_schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": open_schema}],
            },
        });
        kubectl_with("apply -f -", definition).await.assert_success();
        kubectl(&format!("wait --for condition=Established crd/{name}")).await.assert_success();
    }
}

fn list(items: impl Iterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)})
}
