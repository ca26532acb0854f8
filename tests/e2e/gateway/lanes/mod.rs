//! The direct lane against the general one: for any exchange, both must put the same on the wire.

mod http1;
mod http2;

use std::net::SocketAddr;

use serde_json::json;

use crate::harness::{Ingress, Setup, Tidegate, documents, eventually};

const CASES: usize = 300;

/// Serves `web.test` from `app`, with rewrites and CORS under `/v1`.
async fn serving(app: SocketAddr, protocol: &str) -> Tidegate {
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
        "spec": {"ports": [{"port": 80, "appProtocol": protocol}]},
    });
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": "web"}},
        "ports": [{"port": app.port()}], "endpoints": [{"addresses": ["127.0.0.1"]}],
    });
    let edited = Ingress::new("v1")
        .path("web.test", "Prefix", "/v1/(.*)", "web")
        .with("rewrite-target", "/$1")
        .with("upstream-vhost", "inner.test")
        .with("enable-cors", true);
    let setup = Setup::new().app(documents(&[&service, &slice, &Ingress::to("web.test", "web"), &edited]));
    let tidegate = setup.settings("{compression: true, logging.enable-request-log: true}").start().await;
    tidegate.wait_ingresses().await;
    tidegate
}

async fn assert_both_were_taken(tidegate: &Tidegate) {
    let taken = |lane: &str| tidegate.logs().matches(&format!("lane=\"{lane}\"")).count();
    let are_logged = async || (taken("direct") + taken("general") == 2 * CASES).then_some(());
    eventually("every request to be logged", are_logged).await;
    // A body that comes in a later packet than its head takes the general lane by itself.
    let direct = taken("direct");
    assert!(direct > CASES / 2 && taken("general") >= CASES, "{direct} took the direct lane");
}
