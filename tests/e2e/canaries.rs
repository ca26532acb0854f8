//! Canaries that visitors do not notice: sticky splits, and tags through an Ingress or an HTTPRoute.

use std::fmt::Display;
use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::edge::gateway_api::{backend_refs, behind_gateway};
use crate::edge::{app, responder, send, serve, wait_responder};
use crate::harness::{Ingress, Reply, Service, Setup, Tidegate, documents, eventually, http_route, request};
use crate::rollouts::traffic_percent;

/// The older Revision has the later name, so that only its age can put it first.
fn old() -> Service {
    Service::new("shop")
        .asleep()
        .revision_name("shop-z")
        .env("NAME", "old")
        .annotation("tidegate.dev/sticky-split", true)
        .annotation("tidegate.dev/sticky-split-header", "X-User")
}

fn canary(percent: i64) -> Service {
    old().revision_name("shop-a").env("NAME", "new").traffic(json!([
        {"revisionName": "shop-z", "percent": 100 - percent},
        {"latestRevision": true, "percent": percent, "tag": "canary"},
    ]))
}

async fn release(tidegate: &Tidegate, percent: i64, others: &[&dyn Display]) {
    tidegate.edit(documents(&[&canary(percent), &documents(others)])).await;
    let has_split = |service: &Value| traffic_percent(service, "shop-z") == 100 - percent;
    tidegate.wait_object("Service", "shop", has_split).await;
    tidegate.wait_ready("shop").await;
    tidegate.wait_ingresses().await;
}

fn cookie_of(reply: &Reply) -> String {
    let lines = Vec::from_iter(reply.headers.get_all("set-cookie"));
    assert_eq!(lines.len(), 1, "{lines:?}");
    lines[0].to_str().unwrap().split(';').next().unwrap().into()
}

/// Each new visitor's cookie, and who answered.
async fn new_visitors(address: SocketAddr, host: &str, count: usize) -> Vec<(String, String)> {
    let mut visitors = Vec::new();
    for _ in 0..count {
        let reply = send(address, request("GET", host, "/")).await;
        visitors.push((cookie_of(&reply), responder(&reply)));
    }
    visitors
}

async fn visit(address: SocketAddr, host: &str, header: &str, value: &str) -> String {
    let reply = send(address, request("GET", host, "/").header(header, value)).await;
    assert_eq!(reply.header("set-cookie"), None);
    responder(&reply)
}

fn count_new(visitors: &[(String, String)]) -> usize {
    visitors.iter().filter(|(_, responder)| responder == "new").count()
}

fn routing_tags(mut route: Value) -> Value {
    route["metadata"]["annotations"]["tidegate.dev/tag-routing"] = "true".into();
    route
}

#[tokio::test]
async fn a_visitor_stays_on_one_revision_through_every_kind_of_route_and_moves_only_forward() {
    let mapping = json!({
        "apiVersion": "serving.knative.dev/v1beta1",
        "kind": "DomainMapping",
        "metadata": {"name": "mapped.test"},
        "spec": {"ref": {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "shop"}},
    });
    let claim = json!({
        "apiVersion": "networking.internal.knative.dev/v1alpha1",
        "kind": "ClusterDomainClaim",
        "metadata": {"name": "mapped.test"},
        "spec": {"namespace": "default"},
    });
    let route = http_route("shop", json!([{"backendRefs": backend_refs("shop")}]));
    let routes = documents(&[&Ingress::to("ingress.test", "shop"), &mapping, &claim, &route]);
    let (tidegate, gateway) = behind_gateway(&[&old(), &routes]).await;
    release(&tidegate, 10, &[&routes]).await;
    let public = tidegate.address;
    let entrances =
        [(public, "shop"), (public, "ingress.test"), (public, "mapped.test"), (gateway, "route.test")];

    let mut visitors = Vec::new();
    for (address, host) in entrances {
        let new = new_visitors(address, host, 10).await;
        assert_eq!(count_new(&new), 1, "{host}");
        visitors.extend(new);
    }
    for (cookie, first) in &visitors {
        for (address, host) in entrances {
            assert_eq!(&visit(address, host, "cookie", cookie).await, first, "{host}");
        }
    }

    release(&tidegate, 50, &[&routes]).await;
    for (cookie, responder) in &mut visitors {
        let now = visit(public, "shop", "cookie", cookie).await;
        assert!(now == "new" || responder == "old");
        *responder = now;
    }
    assert_eq!(count_new(&visitors), 20);
    for user in 0..10 {
        let first = visit(public, "shop", "x-user", &user.to_string()).await;
        assert_eq!(visit(gateway, "route.test", "x-user", &user.to_string()).await, first);
    }

    tidegate.command("stop revision/shop-a --wait").await.unwrap();
    for (cookie, _) in &visitors {
        assert_eq!(visit(public, "shop", "cookie", cookie).await, "old");
    }
}

#[tokio::test]
async fn nginxs_canary_sticks_by_the_affinity_cookie_unless_it_is_legacy() {
    let files = |weight: u32, behaviour: &str| {
        let main =
            Ingress::to("shop.test", "old").with("affinity", "cookie").with("session-cookie-name", "seat");
        let canary = Ingress::new("canary").path("shop.test", "Prefix", "/", "new").with("canary", true);
        let canary = canary.with("canary-weight", weight).with("affinity-canary-behavior", behaviour);
        documents(&[&app("old"), &app("new"), &main, &canary])
    };
    let tidegate = serve(Setup::new(), &[&files(20, "sticky")]).await;
    let visitors = new_visitors(tidegate.address, "shop.test", 20).await;
    assert_eq!(count_new(&visitors), 4);
    for (cookie, first) in visitors.iter().flat_map(|visitor| [visitor; 3]) {
        assert!(cookie.starts_with("seat="));
        assert_eq!(&visit(tidegate.address, "shop.test", "cookie", cookie).await, first);
    }

    let (cookie, _) = visitors.iter().find(|(_, first)| first == "new").unwrap();
    tidegate.edit(files(60, "legacy")).await;
    wait_responder(tidegate.address, "old", || request("GET", "shop.test", "/").header("cookie", cookie))
        .await;
}

#[tokio::test]
async fn the_tag_header_works_through_a_route_that_opts_in_and_never_reaches_a_cluster_local_tag() {
    let mut guarded =
        routing_tags(Ingress::to("guarded.test", "shop").with("denylist-source-range", "0.0.0.0/0").0);
    guarded["metadata"]["name"] = "guarded".into();
    let routes = documents(&[
        &routing_tags(Ingress::to("tags.test", "shop").0),
        &Ingress::to("plain.test", "shop"),
        &guarded,
        &routing_tags(http_route("shop", json!([{"backendRefs": backend_refs("shop")}]))),
    ]);
    let (tidegate, gateway) = behind_gateway(&[&old(), &routes]).await;
    release(&tidegate, 0, &[&routes]).await;
    let public = tidegate.address;
    let ask = async |address, host, tag| {
        responder(&send(address, request("GET", host, "/").header("knative-serving-tag", tag)).await)
    };
    wait_responder(public, "new", || {
        request("GET", "tags.test", "/").header("knative-serving-tag", "canary")
    })
    .await;
    assert_eq!(ask(gateway, "route.test", "canary").await, "new");
    assert_eq!(ask(public, "tags.test", "other").await, "old");
    assert_eq!(ask(public, "plain.test", "canary").await, "old");
    assert_eq!(ask(public, "guarded.test", "canary").await, "403");

    let hidden = canary(0).label("networking.knative.dev/visibility", "cluster-local");
    tidegate.edit(documents(&[&hidden, &routes])).await;
    for (address, host) in [(public, "tags.test"), (gateway, "route.test")] {
        eventually("the tag to close", async || (ask(address, host, "canary").await == "old").then_some(()))
            .await;
    }
}
