//! An object from a file or from a cluster.

use serde_json::Value;
use tidegate_api::{Finding, Findings, Key, Object, ObjectError};
use tidegate_manifest::Document;

use crate::{Compatibility, Entry, Remark};

const SERVING_GROUP: &str = "serving.knative.dev/";

/// One object to review. It is left out of the report if it plays no part in a migration.
#[derive(Clone, Debug)]
pub struct Input {
    pub(crate) json: Value,
    /// Its file and line.
    source: Option<String>,
    /// `None` if it is of no kind that Tidegate serves.
    pub(crate) object: Option<Result<Object, Findings>>,
}

impl From<Document> for Input {
    fn from(Document { json, source, object }: Document) -> Self {
        // The loader skips objects that a Knative object owns. A controller wrote those, so they are decoded as
        // stored objects.
        let child = || is_child(&json).then(|| Self::stored(json.clone()).object).flatten();
        Self { object: object.or_else(child), source: Some(source.to_string()), json }
    }
}

impl Input {
    /// An object as an API server gave it.
    pub fn stored(json: Value) -> Self {
        let object = match Object::from_json(json.clone()) {
            Ok(object) => Some(Ok(object)),
            Err(ObjectError::UnknownKind { .. }) => None,
            Err(ObjectError::Malformed { path, source }) => {
                let errors = vec![Finding::new(path, source.to_string(), "correct the value")];
                Some(Err(Findings { errors, warnings: Vec::new() }))
            }
        };
        Self { json, source: None, object }
    }

    /// The string at a JSON pointer, or an empty one.
    pub(crate) fn text(&self, pointer: &str) -> &str {
        self.json.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub(crate) fn key(&self) -> Key {
        let name = [self.text("/metadata/name"), self.text("/metadata/generateName")];
        Key::new(
            self.text("/metadata/namespace"),
            name.into_iter().find(|name| !name.is_empty()).unwrap_or_default(),
        )
    }

    /// Its key once it is applied, which puts it into `default` if it names no namespace.
    pub(crate) fn placed_key(&self) -> Key {
        match (&self.object, self.key()) {
            (Some(Ok(object)), key) => Key::new(object.key().namespace, key.name),
            (_, key) if key.namespace.is_empty() => Key::new("default", key.name),
            (_, key) => key,
        }
    }

    pub(crate) fn group(&self) -> &str {
        self.text("/apiVersion").rsplit_once('/').map_or("", |(group, _)| group)
    }

    /// Its kind and key.
    pub(crate) fn describe(&self) -> String {
        format!("{} {}", self.text("/kind"), self.key())
    }

    pub(crate) fn is_serving(&self, kind: &str) -> bool {
        self.text("/kind") == kind && self.text("/apiVersion").starts_with(SERVING_GROUP)
    }

    /// Whether a Knative Serving object owns this one.
    pub(crate) fn is_child(&self) -> bool {
        is_child(&self.json)
    }

    /// Whether this is one of Knative Serving's ConfigMaps. The namespace `knative` matters, because Knative Eventing
    /// and Tekton use the same names in their own namespaces.
    pub(crate) fn is_knatives_config(&self, knative: &str) -> bool {
        let Key { namespace, name } = self.key();
        (self.text("/apiVersion"), self.text("/kind")) == ("v1", "ConfigMap")
            && name.starts_with("config-")
            && (namespace == knative || namespace.is_empty())
    }

    pub(crate) fn entry(&self, remarks: Vec<Remark>) -> Entry {
        let Key { namespace, name } = self.key();
        let standing = remarks.iter().map(|remark| remark.standing).max().unwrap_or(Compatibility::Supported);
        Entry {
            kind: self.text("/kind").into(),
            namespace,
            name,
            source: self.source.clone(),
            standing,
            remarks,
        }
    }
}

fn is_child(json: &Value) -> bool {
    let mut owners = json["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.any(|owner| owner["apiVersion"].as_str().is_some_and(|version| version.starts_with(SERVING_GROUP)))
}
