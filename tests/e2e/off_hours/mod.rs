//! Apps that cost nothing when unused: stops, their pages, schedules, monitors and waiting pages.

mod browser;
mod commands;
mod monitors;
mod pages;
pub mod schedules;
mod waiting;

use serde_json::{Value, json};

use crate::harness::{Reply, Tidegate, body, eventually, request};

const STOPPED: &str = "serving.knative.dev/stopped";
const HTML: (&str, &str) = ("accept", "text/html,*/*;q=0.8");
const JSON: (&str, &str) = ("accept", "application/json");

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

impl Tidegate {
    /// `line` is a method and a path, such as `GET /`.
    fn send_with_headers(
        &self,
        service: &str,
        line: &str,
        headers: &[(&str, &str)],
    ) -> impl Future<Output = Reply> + use<> {
        let (method, path) = line.split_once(' ').unwrap();
        let mut head = request(method, service, path);
        for (name, value) in headers {
            head = head.header(*name, *value);
        }
        self.send(head.body(body("")).unwrap())
    }

    /// Requests `/` until the response has this status and `Tidegate-Reason`.
    async fn wait_status_and_reason(&self, service: &str, expected: (u16, &str)) -> Reply {
        let poll = async || Some(self.get(service, "/").await).filter(|reply| reply.verdict() == expected);
        eventually(&format!("{service} to answer {expected:?}"), poll).await
    }

    async fn wait_revisions(&self, names: &[&str]) {
        eventually(&format!("the Revisions {names:?}"), async || {
            (self.names("Revision") == names).then_some(())
        })
        .await;
    }
}
