//! The answers that the gateway gives for an app that is stopped or cannot start.

use super::kit::{GRPC, StartGate, Wire, open_body};
use crate::harness::{Service, Tidegate, body, eventually, request};

const STOPPED: &str = "serving.knative.dev/stopped";

async fn stopped(name: &str) -> Tidegate {
    let tidegate = Tidegate::start(Service::new(name).annotation(STOPPED, true)).await;
    eventually("the route", async || (tidegate.get(name, "/").await.status != 404).then_some(())).await;
    tidegate
}

#[tokio::test]
async fn a_stopped_app_answers_in_the_callers_form_and_traffic_wakes_nothing() {
    let tidegate = stopped("shop").await;
    for (accept, content_type, text) in [
        ("text/html,*/*;q=0.8", "text/html; charset=utf-8", "<h1>shop is stopped.</h1>"),
        ("application/json", "application/json", r#""reason":"Stopped""#),
        ("*/*", "text/plain; charset=utf-8", "shop is stopped.\n"),
    ] {
        let get = || request("GET", "shop", "/").header("accept", accept).body(body("")).unwrap();
        for reply in [tidegate.send(get()).await, tidegate.send_h2(get()).await] {
            assert_eq!(reply.verdict(), (503, "Stopped"));
            assert_eq!(reply.header("content-type"), Some(content_type));
            assert_eq!(reply.header("cache-control"), Some("no-store"));
            assert!(reply.text().contains(text), "{}", reply.text());
        }
    }
    let call =
        request("POST", "shop", "/pkg.Shop/Buy").header("content-type", GRPC).body(body("call")).unwrap();
    let reply = tidegate.send_h2(call).await;
    assert_eq!((reply.verdict(), reply.header("grpc-status")), ((200, "Stopped"), Some("14")));
    assert!(tidegate.processes("shop").is_empty());
}

#[tokio::test]
async fn a_stop_refuses_held_requests_finishes_running_ones_and_removes_the_instances() {
    let gate = StartGate::new();
    let app = gate.service("app").spec("containerConcurrency", 1).scaling("max-scale", 1);
    let tidegate = Tidegate::start(&app).await.routed().await;
    let (chunks, upload) = open_body();
    let running = tokio::spawn(tidegate.send(request("POST", "app", "/").body(upload).unwrap()));
    gate.let_one_through().await;
    tidegate.wait_running(1).await;
    let held = tokio::spawn(tidegate.get("app", "/"));
    tidegate.wait_held(1).await;

    tidegate.edit(app.annotation(STOPPED, true)).await;
    assert_eq!(held.await.unwrap().verdict(), (503, "Stopped"));
    drop(chunks);
    assert_eq!(running.await.unwrap().verdict(), (200, ""));
    tidegate.wait_processes("app", 0).await;
}

#[tokio::test]
async fn callers_of_an_app_that_cannot_start_are_told_so_and_when_to_retry() {
    let tidegate = Tidegate::start(Service::new("app").env("APP_EXIT_CODE", 3).asleep()).await.routed().await;
    let reply = tidegate.get("app", "/").await;
    assert_eq!(reply.verdict(), (503, "StartFailed"));
    assert!(reply.header("retry-after").unwrap().parse::<u32>().unwrap() > 0);
}

#[tokio::test]
async fn a_refusal_keeps_the_connection_unless_a_body_is_unread_and_is_delivered_even_then() {
    let tidegate = stopped("app").await;
    let mut wire = Wire::asking(&tidegate, "GET /", &[]).await;
    assert!(wire.message().await.0.contains("connection: keep-alive"));

    wire.request("POST /", &["Content-Length: 8000000"]).await;
    wire.send(vec![b'x'; 8_000_000]).await;
    let (head, _) = wire.message().await;
    assert!(head.starts_with("http/1.1 503") && head.contains("connection: close"), "{head}");
    assert_eq!(wire.rest().await, "");
}
