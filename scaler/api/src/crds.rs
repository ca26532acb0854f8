//! The CustomResourceDefinitions, made from the types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{ClusterDomainClaim, Configuration, DomainMapping, Plugin, Revision, Route, Service};

/// The definition of each custom resource, ready to apply.
pub fn crds() -> Vec<Value> {
    let derived = [
        Service::crd(),
        Configuration::crd(),
        Revision::crd(),
        Route::crd(),
        DomainMapping::crd(),
        ClusterDomainClaim::crd(),
        Plugin::crd(),
    ];
    derived.into_iter().map(|crd| adjust_crd(json!(crd))).collect()
}

fn adjust_crd(mut crd: Value) -> Value {
    // Deleting a CRD deletes every object of its kind, so `helm uninstall` must keep it.
    crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let description = root["description"].take();
    strip_schema(root);
    root["description"] = description;
    root["required"] = json!(["spec"]);
    crd
}

/// Reduces a schema to its types. With those, the API server still refuses objects that we could not deserialize
/// while the webhook is down.
///
/// Descriptions are dropped because they would overflow kubectl's `last-applied-configuration` annotation. `required`
/// and `default` are dropped because admission fills in fields that a plain pod must have.
fn strip_schema(schema: &mut Value) {
    const KEPT: &[&str] = &[
        "additionalProperties",
        "enum",
        "format",
        "items",
        "properties",
        "type",
        "x-kubernetes-int-or-string",
        "x-kubernetes-preserve-unknown-fields",
    ];
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, _| KEPT.contains(&keyword.as_str()));
    // Some API servers do not enforce `format: int32`, so the bounds are spelled out.
    if keywords.get("format").is_some_and(|format| format == "int32") {
        keywords.extend([("minimum".into(), i32::MIN.into()), ("maximum".into(), i32::MAX.into())]);
    }
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => {
                for field in fields.values_mut() {
                    strip_schema(field);
                }
            }
            ("items" | "additionalProperties", inner) => strip_schema(inner),
            _ => {}
        }
    }
}
