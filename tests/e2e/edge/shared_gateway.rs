//! A Gateway on the public listener, beside Knative Services and Ingresses.

use super::gateway_api::backend_refs;
use super::*;
use crate::harness::{Ingress, gateway_with, http_route, open_on, request};

#[tokio::test]
async fn a_shared_gateway_serves_the_hosts_that_nothing_else_names_with_each_listeners_own_routes() {
    let certificate = Certificate::new(&["a.b.shop.test"]);
    let tls = json!({"certificateRefs": [{"name": "shop"}]});
    let gateway = gateway_with(json!([
        {"name": "http", "port": 80, "protocol": "HTTP"},
        {"name": "https", "port": 443, "protocol": "HTTPS", "hostname": "*.shop.test", "tls": tls},
    ]));
    let [plain, secure] = ["http", "https"].map(|listener| {
        let rules =
            json!([{"matches": [{"path": {"value": "/shop"}}], "backendRefs": backend_refs(listener)}]);
        let mut route = http_route(listener, rules);
        route["spec"]["parentRefs"][0]["sectionName"] = listener.into();
        route
    });
    let ingresses = documents(&[
        &Ingress::new("named").path("named.test", "Prefix", "/only", "other"),
        &Ingress::new("rest").default_backend("other"),
    ]);
    let apps = documents(&[&app("http"), &app("https"), &app("other"), &certificate.secret("shop")]);
    let setup = Setup::new().args(&["--tls-listen", "127.0.0.1:0"]).settings("shared-gateway: default/web");
    let mut tidegate = serve(setup, &[&gateway, &plain, &secure, &ingresses, &apps]).await;

    wait_responder(tidegate.address, "http", || request("GET", "a.b.shop.test", "/shop")).await;
    for (host, path, expected) in [
        ("other.default.localhost", "/shop", "other"),
        ("named.test", "/only", "other"),
        ("named.test", "/shop", "404"),
        ("a.b.shop.test", "/elsewhere", "other"),
    ] {
        assert_eq!(
            responder(&send(tidegate.address, request("GET", host, path)).await),
            expected,
            "{host}{path}"
        );
    }

    let address = tidegate.listener("tls").await;
    let connect = async || certificate.connect(address, "a.b.shop.test", "http/1.1").await.ok();
    let stream = eventually("the certificate", connect).await;
    let reply = open_on(stream, request("GET", "a.b.shop.test", "/shop").body(body("")).unwrap()).await;
    assert_eq!(responder(&Reply::read(reply.unwrap()).await), "https");
}
