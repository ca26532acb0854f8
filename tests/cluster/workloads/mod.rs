//! A Revision's Deployment and pods. This file holds what the tests share.

mod cold_start;
mod deployment;
mod digests;
mod failures;

use std::fmt;

use serde_json::{Value, json};

use crate::harness::{Namespace, Reply, eventually, service};

const SERVICE: &str = "ksvc/app";
const REVISION: &str = "revision/app-00001";
const DEPLOYMENT: &str = "deployment/app-00001-deployment";

/// The Service `app`.
struct App(Value);

impl App {
    fn new() -> Self {
        Self(service("app"))
    }

    /// No pod starts before the first request.
    fn asleep() -> Self {
        Self::new().scaling("initial-scale", "0")
    }

    /// It keeps one pod.
    fn awake() -> Self {
        Self::new().scaling("min-scale", "1")
    }

    fn scaling(self, key: &str, value: &str) -> Self {
        self.annotation(&format!("autoscaling.knative.dev/{key}"), value)
    }

    fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["spec"]["template"]["metadata"]["annotations"][key] = value.into();
        self
    }

    fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["template"]["spec"][field] = value.into();
        self
    }

    fn container(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["template"]["spec"]["containers"][0][field] = value.into();
        self
    }

    fn env(self, name: &str, value: &str) -> Self {
        self.container("env", json!([{"name": name, "value": value}]))
    }

    /// Applies it in a new namespace, and waits until it is Ready.
    async fn deploy(self, prefix: &str) -> Namespace {
        let space = Namespace::new(prefix).await;
        space.apply(self).await;
        space.wait_ready(SERVICE).await;
        space
    }
}

impl fmt::Display for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of the pod that gave this answer.
#[track_caller]
fn pod_of(reply: &Reply) -> String {
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()["hostname"].as_str().unwrap().to_owned()
}

async fn wait_replicas(space: &Namespace, count: u32) {
    space.wait_for(DEPLOYMENT, |it| it["spec"]["replicas"] == count).await;
}

async fn wait_serving(space: &Namespace, count: u32) {
    space.wait_for(REVISION, |it| it["status"]["actualReplicas"] == count).await;
}

async fn wait_recovery(space: &Namespace) -> Reply {
    eventually("an answer from the app", async || {
        Some(space.get("app", "/").await).filter(|it| it.status == 200)
    })
    .await
}
