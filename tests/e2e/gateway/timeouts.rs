//! Knative's three timeouts.

use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use tidegate_proto::{Pool, Timeouts};
use tokio::time::sleep;

use super::kit::{App, Client, GRPC, Mock, Standalone, StartGate, Wire, open_body, websocket};
use crate::harness::{Reply, Service, Tidegate, body, documents, eventually, request, soon};

const NEVER: &str = "/?sleep=3600000";
/// Long enough for the app to start its answer on a loaded machine.
const LIMIT: Duration = Duration::from_secs(2);
const HOUR: Duration = Duration::from_secs(3600);
const TOTAL: Timeouts = Timeouts { total: LIMIT, response_start: None, idle: None };
const START: Timeouts = Timeouts { total: HOUR, response_start: Some(LIMIT), idle: None };
const IDLE: Timeouts = Timeouts { total: HOUR, response_start: None, idle: Some(LIMIT) };

fn limited(timeouts: Timeouts, pool: Pool) -> Pool {
    Pool { timeouts, ..pool }
}

#[tokio::test]
async fn each_timeout_has_its_own_504_and_cancels_the_request_at_the_app() {
    let cases = [
        ("total", "timeoutSeconds", "RequestTimeout"),
        ("start", "responseStartTimeoutSeconds", "ResponseStartTimeout"),
        ("idle", "idleTimeoutSeconds", "IdleTimeout"),
    ];
    let app = |(name, field, _)| {
        Service::new(name).spec(field, 1).template_annotation("tidegate.dev/hold-timeout", "60s")
    };
    let [total, start, idle] = cases.map(app);
    let tidegate = &Tidegate::start(documents(&[&total, &start.h2c(), &idle])).await.routed().await;
    join_all(cases.map(|(service, _, reason)| async move {
        let began = Instant::now();
        for reply in join_all(Client::BOTH.map(|client| client.get(tidegate, service, NEVER))).await {
            assert_eq!(reply.verdict(), (504, reason));
        }
        assert!(began.elapsed() >= Duration::from_secs(1));
        let cancelled = async || {
            let stats = tidegate.get(service, "/stats").await;
            (stats.status == 200 && stats.json()["in_flight"] == 0).then(|| stats.json())
        };
        assert_eq!(eventually("the app to see the cancellation", cancelled).await["served"], 2);
    }))
    .await;
}

#[tokio::test]
async fn time_spent_held_does_not_count() {
    let gate = StartGate::new();
    let app =
        gate.service("app").spec("timeoutSeconds", 2).template_annotation("tidegate.dev/hold-timeout", "60s");
    let tidegate = Tidegate::start(app).await.routed().await;
    let reply = tokio::spawn(tidegate.send(request("POST", "app", "/").body(body("late")).unwrap()));
    tidegate.wait_held(1).await;
    sleep(Duration::from_millis(2100)).await;
    gate.let_one_through().await;
    assert_eq!(reply.await.unwrap().json()["body_bytes"], 4);
}

#[tokio::test]
async fn a_response_that_has_begun_ends_as_cleanly_as_its_framing_allows() {
    let app = App::start().await;
    let pools = [("plain", limited(TOTAL, app.pool())), ("h2c", limited(TOTAL, app.h2c_pool()))];
    let gateway = &Standalone::serving(pools).await;
    let cases = Client::BOTH.into_iter().flat_map(|client| ["plain", "h2c"].map(|service| (client, service)));

    let streams = join_all(cases.clone().map(|(client, service)| async move {
        let reply = client.get(gateway, service, "/events?every=100").await;
        assert_eq!(reply.status, 200);
        assert!(reply.text().starts_with("data: 0\n\n") && reply.text().ends_with("\n\n"));
    }));
    let downloads = join_all(cases.map(|(client, service)| async move {
        let response = client.open_get(gateway, service, "/download?bytes=10&stall=3600000").await;
        assert!(soon("the download to end", response.collect()).await.is_err(), "{client:?} {service}");
    }));
    let calls = join_all(["/echo", "/echo?sleep=3600000"].map(|path| async move {
        let (_messages, upload) = open_body();
        let call = request("POST", "h2c", path).header("content-type", GRPC).body(upload).unwrap();
        let Reply { headers, trailers, .. } = gateway.send_h2(call).await;
        assert_eq!(trailers.get("grpc-status").or(headers.get("grpc-status")).unwrap(), "4");
    }));
    tokio::join!(streams, downloads, calls);
    gateway.wait_metric("tidegate_refusals_total", 10).await;
}

#[tokio::test]
async fn output_restarts_the_idle_clock_and_input_does_not() {
    let app = App::start().await;
    let gateway = Standalone::serving([("app", limited(IDLE, app.pool()))]).await;
    let (chunks, upload) = open_body();
    tokio::spawn(async move {
        while chunks.unbounded_send("x".into()).is_ok() {
            sleep(Duration::from_millis(100)).await;
        }
    });
    let upload = gateway.send_h2(request("POST", "app", "/").body(upload).unwrap());
    let (events, upload) = tokio::join!(gateway.get("app", "/events?count=26&every=100"), upload);
    assert!(events.text().ends_with("data: 25\n\n"));
    assert_eq!(upload.verdict(), (504, "IdleTimeout"));
}

#[tokio::test]
async fn every_timeout_closes_a_websocket() {
    let app = App::start().await;
    let pools = [("total", TOTAL), ("start", START), ("idle", IDLE)];
    let gateway =
        &Standalone::serving(pools.map(|(name, timeouts)| (name, limited(timeouts, app.pool())))).await;
    let cases = [
        ("total", "/ws?greet=0", "RequestTimeout", true),
        ("start", "/ws", "ResponseStartTimeout", false),
        ("idle", "/ws?greet=0", "IdleTimeout", false),
    ];
    join_all(cases.map(|(service, path, reason, echoes)| async move {
        let mut socket = websocket(gateway, service, path).await;
        soon("the socket to close", async {
            while let Some(Ok(message)) = socket.next().await {
                if echoes {
                    sleep(Duration::from_millis(50)).await;
                    socket.send(message).await.ok();
                }
            }
        })
        .await;
        let labels = [("service", service), ("reason", reason)];
        eventually(reason, async || {
            (gateway.metric("tidegate_refusals_total", &labels).await == 1.0).then_some(())
        })
        .await;
    }))
    .await;
}

#[tokio::test]
async fn neither_side_can_keep_a_slot_by_not_reading() {
    let (app, stalled_app) = (App::start().await, Mock::new().await);
    let gateway = Standalone::serving([
        ("app", limited(TOTAL, app.pool())),
        ("stalled", limited(TOTAL, stalled_app.pool())),
    ])
    .await;
    let _stalled_client = Wire::asking(&gateway, "GET /download?bytes=1000000000000", &[]).await;
    let upload = request("POST", "stalled", "/").body(body(vec![0; 64 << 20])).unwrap();
    assert_eq!(gateway.send_h2(upload).await.verdict(), (504, "RequestTimeout"));
    gateway.wait_metric("tidegate_refusals_total", 2).await;
    gateway.wait_running(0).await;
}
