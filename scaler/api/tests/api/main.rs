//! The resource types, their defaults and rules, and the settings, through the crate's public names.

#![cfg(test)]

mod defaults;
mod documented;
mod parameters;
mod settings;
mod sleep;
mod snippets;
mod validation;
mod wire;

use serde_json::{Value, json};
use tidegate_api::{Admit, Object, Settings};

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn settings(text: &str) -> Settings {
    Settings::from_document(yaml(text).as_object().unwrap()).unwrap()
}

/// A plain Service named `app`, with `patch` merged into it.
fn service(patch: &str) -> Object {
    let mut service = json!({
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Service",
        "metadata": {"name": "app", "namespace": "team"},
        "spec": {"template": {"spec": {"containers": [{"image": "example.com/app"}]}}},
    });
    json_patch::merge(&mut service, &yaml(patch));
    Object::from_json(service).unwrap()
}

/// A Service whose revision spec has these fields.
fn with_pod(fields: &str) -> Object {
    service(&format!("spec: {{template: {{spec: {{{fields}}}}}}}"))
}

/// A Service whose one container has these fields.
fn with_container(fields: &str) -> Object {
    with_pod(&format!("containers: [{{image: app, {fields}}}]"))
}

fn defaulted(mut object: Object, settings: &Settings) -> Object {
    object.apply_defaults(None, settings);
    object
}

fn to_json(object: &Object) -> Value {
    serde_json::to_value(object).unwrap()
}
