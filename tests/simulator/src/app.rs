//! Knative Services as a user would write them.

use serde_json::{Value, json};
use tidegate_api::keys;

/// The manifest of a Service in the namespace `default`. Its image is called after it.
#[derive(Clone, Debug)]
pub struct App(pub Value);

impl App {
    /// A Service with nothing but an image.
    pub fn new(name: &str) -> Self {
        Self(json!({
            "apiVersion": "serving.knative.dev/v1",
            "kind": "Service",
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"template": {"spec": {"containers": [{"image": name}]}}},
        }))
    }

    /// With another image.
    pub fn image(mut self, image: &str) -> Self {
        self.0["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        self
    }

    /// With a field of the template's spec.
    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["template"]["spec"][field] = value.into();
        self
    }

    /// With a `containerConcurrency`.
    pub fn limit(self, limit: u32) -> Self {
        self.spec("containerConcurrency", limit)
    }

    /// With an annotation on the template.
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0["spec"]["template"]["metadata"]["annotations"][key] = value.to_string().into();
        self
    }

    /// With a chosen name for its Revision.
    pub fn revision_name(mut self, name: &str) -> Self {
        self.0["spec"]["template"]["metadata"]["name"] = name.into();
        self
    }

    /// With a label on the Service.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    /// With an annotation on the Service.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    /// With these traffic targets.
    pub fn traffic(mut self, targets: Value) -> Self {
        self.0["spec"]["traffic"] = targets;
        self
    }

    /// Stopped, or not.
    pub fn stopped(self, stopped: bool) -> Self {
        self.annotation(keys::STOPPED, &stopped.to_string())
    }
}
