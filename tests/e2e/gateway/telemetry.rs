//! Metrics and the access log.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use tidegate_proto::{Listener, PoolId, Private, Route, RouteId, Update};
use tokio::net::TcpSocket;

use super::kit::{App, Standalone, pool};
use crate::harness::{Certificate, Service, Setup, Tidegate, body, request};

const REQUESTS: &str = "tidegate_requests_total";

#[tokio::test]
async fn the_docs_list_exactly_the_metrics_and_labels_that_are_exported() {
    let (app, closed) = (App::start().await, TcpSocket::new_v4().unwrap());
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut unreachable = pool(&[closed.local_addr().unwrap()]);
    unreachable.hold.timeout = Duration::from_millis(50);
    let mut gateway = Standalone::serving([("app", app.pool()), ("unreachable", unreachable)]).await;
    let made = Certificate::new(&["app.test"]);
    let (listener, pem) = (Listener::Public, Some((made.pem, Private(made.key))));
    let certificate =
        tidegate_proto::Certificate { listener, names: vec![], source: "default/app".into(), pem };
    let route = Route { certificates: vec![certificate], ..Route::default() };
    gateway.update(Update { routes: [(RouteId::new("tls"), Some(route))].into(), ..Update::default() }).await;
    tokio::join!(gateway.get("app", "/"), gateway.get("unreachable", "/"));
    gateway.wait_metric(REQUESTS, 2).await;

    let page = gateway.admin("/metrics").await.text();
    let row = |declaration: &str| {
        let (name, kind) = declaration.split_once(' ').unwrap();
        let sample = page.lines().find(|line| line.starts_with(name)).unwrap();
        let labels = sample.split(['{', ',']).filter_map(|pair| Some(pair.split_once('=')?.0));
        let labels: Vec<_> =
            labels.filter(|label| *label != "le").map(|label| format!("`{label}`")).collect();
        [format!("`{name}`"), kind.to_owned(), labels.join(", ")]
    };
    let exported: BTreeSet<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(row).collect();

    let docs = include_str!("../../../docs/metrics.md");
    let section = docs.split("\n## ").find(|section| section.starts_with("Gateway")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with("| `tidegate_"));
    let documented =
        rows.map(|row| [1, 2, 3].map(|cell| row.split('|').nth(cell).unwrap().trim().to_owned()));
    assert_eq!(exported, documented.collect());
}

#[tokio::test]
async fn series_are_bounded_by_the_pools_that_exist_and_have_had_traffic() {
    let app = App::start().await;
    let mut gateway = Standalone::serving([("app", app.pool()), ("unvisited", app.pool())]).await;
    for (service, path) in
        [("app", "/"), ("app", "/?status=204"), ("app", "/?status=500"), ("x", "/"), ("y", "/")]
    {
        gateway.get(service, path).await;
    }
    gateway.wait_metric(REQUESTS, 5).await;
    gateway.set("app", app.h2c_pool()).await;
    for (service, status, count) in [("app", "2xx", 2.0), ("app", "5xx", 1.0), ("", "4xx", 2.0)] {
        assert_eq!(gateway.metric(REQUESTS, &[("service", service), ("status", status)]).await, count);
    }

    gateway.update(Update { pools: [(PoolId::new("app"), None)].into(), ..Update::default() }).await;
    let page = gateway.admin("/metrics").await.text();
    assert!(!page.contains("\"app\"") && !page.contains("unvisited"), "{page}");
}

#[tokio::test]
async fn the_access_log_has_a_line_for_each_request_once_it_is_switched_on() {
    let setup = Setup::new().app(Service::new("shop").asleep()).args(&["--log-format", "json"]);
    let tidegate = setup.settings("logging.enable-request-log: true").start().await.routed().await;
    let get = request("GET", "shop", "/basket?token=secret").header("user-agent", "a \"quoted\" agent");
    let reply = tidegate.send(get.body(body("")).unwrap()).await;
    let line: Value = serde_json::from_str(&tidegate.wait_log("/basket").await).unwrap();
    let expected = json!({
        "client": "127.0.0.1", "method": "GET", "host": "shop.default.localhost", "path": "/basket",
        "user_agent": "a \"quoted\" agent", "status": 200, "bytes": reply.body.len(), "revision": "shop-00001",
        "lane": "direct",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&line[field], value, "{field}");
    }
    assert!(line["held_seconds"].as_f64().unwrap() <= line["seconds"].as_f64().unwrap());

    let quiet = Tidegate::start(Service::new("shop")).await.routed().await;
    quiet.get("shop", "/basket").await;
    quiet.wait_metric(REQUESTS, 1).await;
    assert!(!quiet.logs().contains("/basket"));
}
