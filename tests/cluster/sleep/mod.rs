//! Sleep that nobody notices: dozing pods, and the ways in which an app keeps its work.

mod dozing;
mod other_kinds;
mod work;

use crate::harness::{Ingress, Namespace, PlainApp, Reply, body, request};

impl Namespace {
    /// Applies the app `wiki` behind an Ingress, and waits until it answers there.
    async fn serve_wiki(&self, app: &PlainApp) {
        let host = self.custom_host("wiki");
        self.apply(format!("{app}{}", Ingress::to(&host, "wiki"))).await;
        self.wait_responder(self.gateway, &host, "/", "wiki").await;
    }

    async fn get_wiki(&self, path: &str) -> Reply {
        self.send(request("GET", &self.custom_host("wiki"), path).body(body("")).unwrap()).await
    }
}
