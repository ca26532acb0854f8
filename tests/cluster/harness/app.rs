//! A builder for a Knative Service that runs the test app.

use std::fmt;

use serde_json::{Value, json};

use super::{Namespace, Reply, service};

/// The Service `app`.
#[derive(Clone)]
pub struct App(pub Value);

impl App {
    pub fn new() -> Self {
        Self(service("app"))
    }

    /// No pod starts before the first request.
    pub fn asleep() -> Self {
        Self::new().scaling("initial-scale", "0")
    }

    /// One pod always runs.
    pub fn awake() -> Self {
        Self::new().scaling("min-scale", "1")
    }

    /// Sets `autoscaling.knative.dev/KEY` on the template.
    pub fn scaling(self, key: &str, value: &str) -> Self {
        self.annotation(&format!("autoscaling.knative.dev/{key}"), value)
    }

    /// Sets an annotation on the template.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["spec"]["template"]["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Sets an annotation on the Service itself.
    pub fn service_annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["template"]["spec"][field] = value.into();
        self
    }

    pub fn container(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["template"]["spec"]["containers"][0][field] = value.into();
        self
    }

    /// Replaces the container's environment with this one variable.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.container("env", json!([{"name": name, "value": value}]))
    }

    /// Applies it in a new namespace, and waits until it is Ready.
    pub async fn deploy(self, prefix: &str) -> Namespace {
        self.deploy_in(Namespace::new(prefix).await).await
    }

    pub async fn deploy_in(self, namespace: Namespace) -> Namespace {
        namespace.apply(self).await;
        namespace.wait_ready("ksvc/app").await;
        namespace
    }
}

impl fmt::Display for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[track_caller]
pub fn assert_served(reply: &Reply) {
    assert!(!pod_of(reply).is_empty());
}

/// The name of the pod that served this request, which must have succeeded.
#[track_caller]
pub fn pod_of(reply: &Reply) -> String {
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()["hostname"].as_str().unwrap().to_owned()
}
