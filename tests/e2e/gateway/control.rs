//! The control protocol: how the gateway applies the scaler's updates, and what it reports back.

use std::time::Duration;

use futures::StreamExt;
use tidegate_proto::{EndpointId, PoolId, PoolReport, Report, RouteId, Target, Update};
use tokio_tungstenite::tungstenite::Message;

use super::kit::{App, Client, GRPC, Standalone, Wire, next_data, open_body, pool, route, websocket};
use crate::harness::{Reply, body, request, soon};

const STREAM: &str = "/events?every=3600000";

fn running(report: &Report) -> u32 {
    report.pools.values().flat_map(|pool| pool.running.values()).sum()
}

#[tokio::test]
async fn it_is_unready_only_before_its_first_table() {
    let (app, mut gateway) = (App::start().await, Standalone::start(&[]).await);
    assert_eq!(gateway.admin("/healthz").await.status, 200);
    assert_eq!(gateway.admin("/readyz").await.status, 503);
    assert_eq!(gateway.get("app", "/").await.verdict(), (503, "NotReady"));
    gateway.set("app", app.pool()).await;

    gateway.send_line("{\"not\": \"an update\"}").await;
    gateway.wait_log("cannot understand the scaler").await;
    gateway.disconnect();
    assert_eq!(gateway.admin("/readyz").await.status, 200);
    assert_eq!(gateway.get("app", "/").await.status, 200);

    gateway.set("other", app.pool()).await;
    assert_eq!(gateway.get("other", "/").await.status, 200);
    assert_eq!(gateway.get("app", "/").await.verdict(), (404, "NoRoute"), "a new connection starts afresh");
}

#[tokio::test]
async fn a_held_request_is_reported_as_load_until_its_client_leaves() {
    let mut gateway = Standalone::serving([("app", pool(&[])), ("idle", pool(&[]))]).await;
    let request = tokio::spawn(gateway.get("app", "/"));
    let first = gateway.report(|report| !report.pools.is_empty()).await;
    assert_eq!(
        first.pools.iter().map(|(id, pool)| (id.as_str(), pool.held)).collect::<Vec<_>>(),
        [("app", 1)]
    );

    let partial = gateway.report(|report| report.second.is_some()).await;
    let whole = gateway.report(|report| report.second.is_some()).await;
    assert!(whole.second > partial.second);
    assert_eq!(whole.pools[&PoolId::new("app")].load.concurrency, 1.0);

    request.abort();
    gateway.report(|report| report.second.is_some() && report.pools.is_empty()).await;
}

#[tokio::test]
async fn a_draining_or_removed_instance_is_reported_until_its_last_request_ends() {
    let app = App::start().await;
    let mut gateway = Standalone::serving([("app", app.pool())]).await;
    let stream = Client::Http1.open_get(&gateway, "app", STREAM).await;

    let mut draining = app.pool();
    draining.endpoints[0].draining = true;
    let report = gateway.set("app", draining).await;
    assert_eq!(report.pools[&PoolId::new("app")].running, [(EndpointId::new("0"), 1)].into());
    let held = tokio::spawn(gateway.get("app", "/"));
    gateway.wait_held(1).await;

    let removal = Update { pools: [(PoolId::new("app"), None)].into(), ..Update::default() };
    assert_eq!(running(&gateway.update(removal).await), 1);
    assert_eq!(held.await.unwrap().verdict(), (503, "NoBackend"));
    drop(stream);
    gateway.report(|report| running(report) == 0).await;
}

#[tokio::test]
async fn a_request_held_for_a_removed_pool_follows_its_route() {
    let app = App::start().await;
    let mut gateway = Standalone::serving([("app", pool(&[])), ("successor", app.pool())]).await;
    let held = tokio::spawn(gateway.get("app", "/"));
    gateway.wait_held(1).await;
    let routes = [(RouteId::new("app"), Some(route("app", "successor")))].into();
    gateway.update(Update { routes, pools: [(PoolId::new("app"), None)].into(), ..Update::default() }).await;
    assert_eq!(held.await.unwrap().status, 200);
}

#[tokio::test]
async fn requests_held_for_a_pool_that_loses_its_last_weight_move_on_in_order() {
    let app = App::start().await;
    let mut one_slot = app.pool();
    one_slot.endpoints[0].slots = Some(1);
    let mut gateway = Standalone::serving([("app", pool(&[])), ("successor", one_slot)]).await;
    let set_route = |service: &str, route| Update {
        routes: [(RouteId::new(service), Some(route))].into(),
        ..Update::default()
    };
    gateway.update(set_route("tag", route("tag", "app"))).await;
    let mut replies = Vec::new();
    for held in 1..=10 {
        replies.push(tokio::spawn(gateway.get("app", "/")));
        gateway.wait_held(held).await;
    }

    let mut moved = route("app", "successor");
    moved.hosts[0].rules[0].split.push(Target { pool: PoolId::new("app"), weight: 0 });
    let report = gateway.update(set_route("app", moved)).await;
    assert_eq!(report.pools[&PoolId::new("app")].held, 10, "the tag still gives it weight");
    gateway.update(set_route("tag", route("tag", "successor"))).await;
    for (reply, position) in replies.into_iter().zip(1..) {
        assert_eq!(reply.await.unwrap().json()["served"], position);
    }

    gateway.set("app", app.pool()).await;
    assert_eq!(gateway.get("app", "/").await.status, 200, "it serves again once it has weight");
}

#[tokio::test]
async fn an_expired_instance_has_its_requests_ended_as_cleanly_as_each_protocol_allows() {
    let app = App::start().await;
    let mut gateway =
        Standalone::serving([("plain", app.pool()), ("h2c", app.h2c_pool()), ("spared", app.pool())]).await;
    let mut socket = websocket(&gateway, "plain", "/ws?greet=0").await;
    assert_eq!(soon("the greeting", socket.next()).await.unwrap().unwrap(), "hello".into());
    let mut events = Client::Http1.open_get(&gateway, "plain", STREAM).await;
    next_data(&mut events).await;
    let (_messages, upload) = open_body();
    let call = request("POST", "h2c", "/echo").header("content-type", GRPC).body(upload).unwrap();
    let call = Client::Http2.open(&gateway, call).await;
    let unanswered = tokio::spawn(gateway.get("plain", "/?sleep=3600000"));
    let _spared = Client::Http1.open_get(&gateway, "spared", STREAM).await;
    gateway.wait_running(5).await;

    for (name, mut pool) in [("plain", app.pool()), ("h2c", app.h2c_pool())] {
        pool.endpoints[0].expired = true;
        gateway.set(name, pool).await;
    }
    let last = soon("the socket to close", socket.next()).await.unwrap().unwrap();
    assert!(matches!(&last, Message::Close(Some(close)) if u16::from(close.code) == 1001), "{last:?}");
    assert_eq!(Reply::read(events).await.text(), "");
    assert_eq!(Reply::read(call).await.trailers["grpc-status"], "14");
    assert_eq!(unanswered.await.unwrap().verdict(), (503, "DrainTimeout"));
    gateway.report(|report| running(report) == 1).await;
}

#[tokio::test]
async fn the_load_counts_an_apps_responses_and_errors_but_not_the_queues_refusals() {
    let app = App::start().await;
    let mut brief = app.pool();
    brief.timeouts.response_start = Some(Duration::from_millis(1));
    let mut full = pool(&[]);
    full.hold.max_held = 0;
    let mut gateway = Standalone::serving([("app", app.pool()), ("brief", brief), ("full", full)]).await;
    let abandoned = Wire::asking(&gateway, "GET /?sleep=3600000", &[]).await;
    gateway.wait_running(1).await;
    drop(abandoned);
    for (service, path, status) in [
        ("app", "/", 200),
        ("app", "/?status=404", 404),
        ("app", "/?status=500", 500),
        ("brief", "/?sleep=3600000", 504),
        ("full", "/", 503),
        ("app", "/exit", 502),
    ] {
        assert_eq!(gateway.send(request("POST", service, path).body(body("")).unwrap()).await.status, status);
    }

    let (mut arrivals, mut responses, mut errors) = (0, 0, 0);
    loop {
        let report = gateway.report(|report| report.second.is_some()).await;
        if arrivals == 7 && report.pools.is_empty() {
            break;
        }
        for PoolReport { load, .. } in report.pools.values() {
            arrivals += load.arrivals;
            responses += load.responses;
            errors += load.errors;
        }
    }
    assert_eq!((responses, errors), (5, 3));
}

#[tokio::test]
async fn requests_wait_while_the_slots_have_lapsed() {
    let app = App::start().await;
    let mut limited = app.pool();
    limited.endpoints[0].slots = Some(1);
    let mut gateway = Standalone::serving([("app", limited), ("unlimited", app.pool())]).await;
    let report = gateway.update(Update { slots_until: Some(Duration::ZERO), ..Update::default() }).await;
    let held = tokio::spawn(gateway.get("app", "/"));
    gateway.wait_held(1).await;
    assert_eq!(gateway.get("unlimited", "/").await.status, 200);

    let slots_until = Some(report.clock + Duration::from_secs(300));
    gateway.update(Update { slots_until, ..Update::default() }).await;
    assert_eq!(held.await.unwrap().status, 200);
}
