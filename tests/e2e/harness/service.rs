//! A builder for Knative Services that run the test app.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::{Value, json};

/// A Service's document. It prints as JSON, which is YAML too.
#[derive(Clone, Debug)]
pub struct Service(pub Value);

impl Service {
    pub fn new(name: &str) -> Self {
        let container = json!({
            "image": "dev.local/testapp:1",
            "command": [testapp()],
            "env": [{"name": "HOST", "value": "127.0.0.1"}],
        });
        Self(json!({
            "apiVersion": "serving.knative.dev/v1",
            "kind": "Service",
            "metadata": {"name": name},
            "spec": {"template": {"spec": {"containers": [container]}}},
        }))
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        let env = self.0["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().unwrap();
        env.push(json!({"name": name, "value": value.to_string()}));
        self
    }

    /// Sets a field of the container.
    pub fn container(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["template"]["spec"]["containers"][0][field] = value.into();
        self
    }

    /// Sets a field of the template's spec, such as `containerConcurrency`.
    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["template"]["spec"][field] = value.into();
        self
    }

    /// Sets `autoscaling.knative.dev/KEY` on the template.
    pub fn scaling(self, key: &str, value: impl ToString) -> Self {
        self.template_annotation(&format!("autoscaling.knative.dev/{key}"), value)
    }

    /// No instance starts before the first request.
    pub fn asleep(self) -> Self {
        self.scaling("initial-scale", 0)
    }

    pub fn h2c(self) -> Self {
        self.container("ports", json!([{"name": "h2c", "containerPort": 8080}]))
    }

    pub fn template_annotation(mut self, key: &str, value: impl ToString) -> Self {
        self.0["spec"]["template"]["metadata"]["annotations"][key] = value.to_string().into();
        self
    }

    pub fn revision_name(mut self, name: &str) -> Self {
        self.0["spec"]["template"]["metadata"]["name"] = name.into();
        self
    }

    /// Sets an annotation on the Service itself.
    pub fn annotation(mut self, key: &str, value: impl ToString) -> Self {
        self.0["metadata"]["annotations"][key] = value.to_string().into();
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn traffic(mut self, targets: Value) -> Self {
        self.0["spec"]["traffic"] = targets;
        self
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

/// Joins several documents into one YAML stream.
pub fn documents(parts: &[&dyn fmt::Display]) -> String {
    parts.iter().map(|part| format!("---\n{part}\n")).collect()
}

/// The test app's executable. `cargo test` builds it, but `cargo test --test e2e` does not.
pub fn testapp() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        let path = Path::new(env!("CARGO_BIN_EXE_tidegate")).with_file_name("examples/testapp");
        if !path.exists() {
            let mut build = Command::new(env!("CARGO"));
            build.args(["build", "--example", "testapp"]);
            if !cfg!(debug_assertions) {
                build.arg("--release");
            }
            assert!(build.status().unwrap().success(), "the test app does not build");
        }
        path
    })
}
