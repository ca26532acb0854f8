//! The CustomResourceDefinitions, made from the types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{ClusterDomainClaim, Configuration, DomainMapping, Revision, Route, Service};

/// The definition of each custom resource, ready to apply.
pub fn crds() -> Vec<Value> {
    let derived = [
        Service::crd(),
        Configuration::crd(),
        Revision::crd(),
        Route::crd(),
        DomainMapping::crd(),
        ClusterDomainClaim::crd(),
    ];
    derived.into_iter().map(|crd| finish(json!(crd))).collect()
}

fn finish(mut crd: Value) -> Value {
    // Deleting a definition deletes every object of its kind.
    crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let description = root["description"].take();
    trim(root);
    root["description"] = description;
    root["required"] = json!(["spec"]);
    crd
}

/// Leaves only the types, which is what keeps every stored object readable while the webhook is away.
///
/// Descriptions would overflow the annotation in which `kubectl apply` keeps its copy. What is required or has
/// a default is for admission to say, since it fills in fields that a plain pod must have.
fn trim(schema: &mut Value) {
    const KEPT: &[&str] = &[
        "additionalProperties",
        "enum",
        "format",
        "items",
        "properties",
        "type",
        "x-kubernetes-int-or-string",
    ];
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, _| KEPT.contains(&keyword.as_str()));
    // Not every API server holds a number to its format.
    if keywords.get("format").is_some_and(|format| format == "int32") {
        keywords.extend([("minimum".into(), i32::MIN.into()), ("maximum".into(), i32::MAX.into())]);
    }
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(trim),
            ("items" | "additionalProperties", inner) => trim(inner),
            _ => {}
        }
    }
}
