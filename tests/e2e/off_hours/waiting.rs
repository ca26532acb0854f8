//! Which requests get the waiting page.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use super::{HTML, JSON, config_map};
use crate::gateway::kit::{StartGate, open_body};
use crate::harness::{Service, Setup, Tidegate, documents, request};

pub(super) const WAITING_PAGE: &str = "tidegate.dev/waiting-page";
const NAVIGATE: (&str, &str) = ("sec-fetch-mode", "navigate");
/// Over plain HTTP a browser sends no `Sec-Fetch-Mode`, and this header marks a navigation instead.
const UPGRADE_INSECURE: (&str, &str) = ("upgrade-insecure-requests", "1");

#[tokio::test]
async fn only_a_navigation_gets_the_page_and_no_cache_may_keep_it() {
    let start_gate = StartGate::new();
    let app = start_gate.service("app").scaling("max-scale", 1).annotation(WAITING_PAGE, true);
    let tidegate = Tidegate::start(app).await.routed().await;
    let others = [
        ("GET /app.js", &[("accept", "*/*"), ("sec-fetch-mode", "no-cors")][..]),
        ("GET /api", &[JSON, NAVIGATE]),
        ("GET /fragment", &[HTML, ("sec-fetch-mode", "cors")]),
        ("GET /by-a-program", &[HTML]),
        ("GET /prefetched", &[HTML, NAVIGATE, ("sec-purpose", "prefetch")]),
        ("POST /form", &[HTML, NAVIGATE, UPGRADE_INSECURE]),
    ]
    .map(|(line, headers)| tokio::spawn(tidegate.send_with_headers("app", line, headers)));
    tidegate.wait_held(6).await;

    for navigation_header in [NAVIGATE, UPGRADE_INSECURE] {
        let page = tidegate.send_with_headers("app", "GET /", &[HTML, navigation_header]).await;
        assert_eq!(page.verdict(), (503, "Starting"));
        let headers = ["cache-control", "retry-after", "refresh"].map(|name| page.header(name).unwrap());
        assert_eq!(headers, ["no-store", "1", "1"]);
    }
    tidegate.wait_held(6).await;
    start_gate.let_one_through().await;
    assert!(join_all(others).await.into_iter().all(|reply| reply.unwrap().verdict() == (200, "")));
}

#[tokio::test]
async fn a_custom_page_cannot_be_made_cacheable_and_its_visit_wakes_the_app() {
    let start_gate = StartGate::new();
    let data =
        json!({"page.html": "<p>Waking {{name}}", "status": "200", "headers": "Cache-Control: max-age=60"});
    let apps =
        documents(&[&start_gate.service("app").annotation(WAITING_PAGE, "soon"), &config_map("soon", data)]);
    let tidegate = Tidegate::start(apps).await.routed().await;
    let page = tidegate.send_with_headers("app", "GET /", &[HTML, NAVIGATE]).await;
    assert_eq!((page.verdict(), page.header("cache-control")), ((503, "Starting"), Some("no-store")));
    assert!(page.text().starts_with("<p>Waking app<script>"), "{}", page.text());
    start_gate.let_one_through().await;
}

#[tokio::test]
async fn a_navigation_keeps_its_place_in_the_queue_of_an_app_that_is_only_busy() {
    let app = Service::new("app").asleep().scaling("max-scale", 1).spec("containerConcurrency", 1);
    let setup = Setup::new().settings("waiting-page-delay: 100ms").app(app.annotation(WAITING_PAGE, true));
    let tidegate = setup.start().await.routed().await;
    let (chunks, upload) = open_body();
    tokio::spawn(tidegate.send(request("POST", "app", "/").body(upload).unwrap()));
    tidegate.wait_running(1).await;
    let navigation = tokio::spawn(tidegate.send_with_headers("app", "GET /", &[HTML, NAVIGATE]));
    tidegate.wait_held(1).await;
    sleep(Duration::from_millis(500)).await;
    drop(chunks);
    assert_eq!(navigation.await.unwrap().verdict(), (200, ""));
}
