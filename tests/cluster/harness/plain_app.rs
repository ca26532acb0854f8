//! The test app without Knative: a Deployment or StatefulSet with a Kubernetes Service, and helpers to reach it.

use std::fmt;
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{Namespace, Reply, app_image, body, condition, eventually, open, request, tidegate};

#[derive(Clone)]
pub struct PlainApp {
    pub workload: Value,
    pub service: Value,
}

impl PlainApp {
    /// `K_REVISION` is set to `name`, so that its responses identify it as a Revision's do.
    pub fn new(kind: &str, name: &str) -> Self {
        let labels = json!({"app": name});
        let container = json!({
            "name": "app",
            "image": app_image(),
            "env": [{"name": "K_REVISION", "value": name}],
            "ports": [{"name": "web", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "web"}, "periodSeconds": 1},
        });
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        let ports = json!([{"name": "http", "port": 80, "targetPort": "web"}]);
        let object = |version, kind, spec| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        Self {
            workload: object("apps/v1", kind, spec),
            service: object("v1", "Service", json!({"selector": labels, "ports": ports})),
        }
    }

    pub fn deployment(name: &str) -> Self {
        Self::new("Deployment", name)
    }

    /// The workload as `kubectl` names it, such as `deployment/wiki`.
    pub fn target(&self) -> String {
        let [kind, name] =
            [&self.workload["kind"], &self.workload["metadata"]["name"]].map(|field| field.as_str().unwrap());
        format!("{}/{name}", kind.to_lowercase())
    }

    /// Lets Tidegate scale the workload, down to zero after six idle seconds.
    pub fn with_scale_target(self) -> Self {
        let target = self.target();
        self.annotation("tidegate.dev/scale-target", &target)
            .annotation("autoscaling.knative.dev/window", "6s")
    }

    /// Sets a field of the container.
    pub fn container(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.workload["spec"]["template"]["spec"]["containers"][0][field] = value.into();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.service["metadata"]["annotations"][key] = value.into();
        self
    }
}

impl fmt::Display for PlainApp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.workload, self.service)
    }
}

impl Namespace {
    /// A host that no other test uses, and that Tidegate does not generate.
    pub fn custom_host(&self, label: &str) -> String {
        format!("{label}.{}.test", self.name)
    }

    /// Waits until five requests in a row are answered by the app, or refused for the reason, that `expected`
    /// names. One request is not enough, because each gateway gets a change at its own moment.
    pub async fn wait_responder(&self, address: SocketAddr, host: &str, path: &str, expected: &str) {
        eventually(&format!("{expected} at {host}{path}"), async || {
            for _ in 0..5 {
                tokio::net::TcpStream::connect(address).await.ok()?;
                let reply = open(address, request("GET", host, path).body(body("")).unwrap()).await.ok()?;
                if responder(&Reply::read(reply).await) != expected {
                    return None;
                }
            }
            Some(())
        })
        .await;
    }

    pub async fn wait_replicas(&self, workload: &str, replicas: u32) {
        self.wait_for(workload, |workload| workload["spec"]["replicas"] == replicas).await;
    }

    /// Returns what `tidegate why` says of an app, once that includes `text`.
    pub async fn wait_why(&self, app: &str, text: &str) -> String {
        let said = async || Some(tidegate(&format!("why {app} -n {}", self.name)).await.stdout);
        eventually(&format!("why to say {text:?}"), async || said().await.filter(|why| why.contains(text)))
            .await
    }

    /// Waits until a scaled Service's condition `tidegate.dev/TYPE` has this reason, and returns its message.
    pub async fn wait_reason(&self, service: &str, type_: &str, reason: &str) -> String {
        let ours = |service: &Value| condition(service, &format!("tidegate.dev/{type_}"));
        let service =
            self.wait_for(&format!("service/{service}"), |service| ours(service)["reason"] == reason).await;
        ours(&service)["message"].as_str().unwrap().into()
    }

    /// The message of a Warning Event with this reason.
    pub async fn wait_warning(&self, reason: &str) -> String {
        eventually(reason, async || {
            let events = self.object(&format!("events --field-selector type=Warning,reason={reason}")).await;
            Some(events["items"][0]["message"].as_str()?.to_owned())
        })
        .await
    }
}

/// The gateway's `Tidegate-Reason` if there is one, and otherwise the name of the Revision or app.
fn responder(reply: &Reply) -> String {
    match reply.header("tidegate-reason") {
        Some(reason) => reason.to_owned(),
        None => reply.json()["env"]["K_REVISION"].as_str().unwrap().to_owned(),
    }
}
