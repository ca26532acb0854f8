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
    /// `line` is a method and a path.
    fn ask(
        &self,
        service: &str,
        line: &str,
        headers: &[(&str, &str)],
    ) -> impl Future<Output = Reply> + use<> {
        let (method, path) = line.split_once(' ').unwrap();
        let head = headers.iter().fold(request(method, service, path), |head, it| head.header(it.0, it.1));
        self.send(head.body(body("")).unwrap())
    }

    /// Asks for `/` until the answer has this status and reason.
    async fn wait_verdict(&self, service: &str, verdict: (u16, &str)) -> Reply {
        let answered = async || Some(self.get(service, "/").await).filter(|reply| reply.verdict() == verdict);
        eventually(&format!("{service} to answer {verdict:?}"), answered).await
    }

    async fn wait_revisions(&self, names: &[&str]) {
        eventually(&format!("the Revisions {names:?}"), async || {
            (self.names("Revision") == names).then_some(())
        })
        .await;
    }
}
