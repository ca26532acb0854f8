//! What operators see: `tidegate status`, `why` and `routes`, the dashboard and the scaler's metrics.

mod admin_client;
mod api_server;
mod commands;
mod dashboard;
mod faults;
mod figures;
mod metrics;
mod routes;
mod why;

use serde_json::{Value, json};

use crate::harness::{Tidegate, eventually};

/// A Kubernetes Service with no endpoints.
fn empty_service(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}})
}

impl Tidegate {
    /// Runs a command until its output holds all of `parts`.
    async fn wait_output(&self, line: &str, parts: &[&str]) -> String {
        let mut last = Err(String::new());
        eventually(&format!("`{line}` to say {parts:?}"), async || {
            let output = self.command(line).await;
            // Each distinct output is printed, to show how far it got if the wait times out.
            if output != last {
                eprintln!("{}", output.as_ref().unwrap_or_else(|error| error));
                last = output.clone();
            }
            output.ok().filter(|output| parts.iter().all(|part| output.contains(part)))
        })
        .await
    }

    /// An app's JSON, once it passes `test`.
    async fn wait_app(&self, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("the app {name}"), async || {
            let output = self.command(&format!("why {name} -o json")).await.ok()?;
            Some(serde_json::from_str::<Value>(&output).unwrap()["apps"][0].take()).filter(&test)
        })
        .await
    }
}
