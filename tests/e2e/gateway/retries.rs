//! Connections to apps: when they are reused, and when a request is tried again.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use tidegate_proto::{BackendTls, Pool, Protocol, RouteId, Trust, Update};
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Barrier;
use tokio::time::sleep;

use super::kit::{App, Mock, Standalone, Wire, endpoint, pool, route};
use crate::harness::{body, eventually, host, request, soon};

const CONNECT_FAILURES: &str = "tidegate_connect_failures_total";

/// A bound port, which no other test can take and which refuses connections until it listens.
fn closed_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// What a mock app has seen.
#[derive(Default)]
struct Seen {
    connections: usize,
    /// For each request, whether its connection had been used before.
    requests: Vec<bool>,
}

/// Answers each request with its path once `batch` requests are waiting. It drops `/drop` on a
/// connection that has been used, as an app does whose keep-alive has just run out.
fn serve(app: Mock, batch: usize) -> Arc<Mutex<Seen>> {
    let (seen, barrier) = (Arc::new(Mutex::new(Seen::default())), Arc::new(Barrier::new(batch)));
    let serve_connection = |mut wire: Wire, seen: Arc<Mutex<Seen>>, barrier: Arc<Barrier>| async move {
        let mut used = false;
        while wire.0.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty()) {
            let (head, _) = wire.message().await;
            if head.contains("transfer-encoding: chunked") {
                wire.through("\r\n0\r\n\r\n").await;
            }
            let line = head.lines().next().unwrap().to_owned();
            seen.lock().requests.push(used);
            barrier.wait().await;
            if used && line.contains("/drop") {
                return;
            }
            wire.answer(&line).await;
            used = true;
        }
    };
    let shared = seen.clone();
    tokio::spawn(async move {
        loop {
            let wire = app.accept().await;
            shared.lock().connections += 1;
            tokio::spawn(serve_connection(wire, shared.clone(), barrier.clone()));
        }
    });
    seen
}

#[tokio::test]
async fn a_request_that_an_app_dropped_is_sent_again_only_if_that_is_harmless() {
    let app = Mock::new().await;
    let gateway = Standalone::one_worker(app.pool()).await;
    let seen = serve(app, 1);
    for (method, size, status, deliveries) in [
        ("POST", 1000, 502, 1),
        ("POST", 1_000_000, 502, 1),
        ("PUT", 1_000_000, 502, 1),
        ("PUT", 1000, 200, 2),
        ("GET", 0, 200, 2),
    ] {
        // On a slow machine the pooled connection may have expired, and then there is nothing to drop.
        let reply = eventually("a reused connection", async || {
            gateway.get("app", "/warm").await;
            seen.lock().requests.clear();
            let reply =
                gateway.send(request(method, "app", "/drop").body(body(vec![0; size])).unwrap()).await;
            let was_reused = seen.lock().requests[0];
            was_reused.then_some(reply)
        })
        .await;
        assert_eq!(
            (reply.status.as_u16(), seen.lock().requests.len()),
            (status, deliveries),
            "{method} of {size}"
        );
    }
}

#[tokio::test]
async fn a_post_that_gets_an_invalid_http2_reply_is_not_sent_again() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", Pool { protocol: Protocol::H2c, ..app.pool() })]).await;
    for size in [1000, 1_000_000] {
        let bytes = format!("<post>{}", "x".repeat(size));
        let reply = tokio::spawn(gateway.send_h2(request("POST", "app", "/").body(body(bytes)).unwrap()));
        let mut upstream = app.accept().await;
        upstream.through("<post>").await;
        upstream.answer("this is not HTTP/2").await;
        // Nothing accepts a second attempt, which would therefore never be answered.
        assert_eq!(reply.await.unwrap().verdict(), (502, "UpstreamError"));
    }
}

#[tokio::test]
async fn an_http2_upload_with_an_empty_last_frame_is_terminated_once() {
    let app = Mock::new().await;
    let gateway = Standalone::one_worker(app.pool()).await;
    let seen = serve(app, 1);
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(gateway.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let post = http::Request::post(format!("http://{}/upload", host("app"))).body(()).unwrap();
    let (response, mut upload) = client.send_request(post, false).unwrap();
    upload.send_data("data".into(), false).unwrap();
    gateway.wait_running(1).await;
    upload.send_data("".into(), true).unwrap();
    assert_eq!(soon("the response", response).await.unwrap().status(), 200);

    for n in 0..100 {
        assert_eq!(gateway.get("app", &format!("/{n}")).await.text(), format!("get /{n} http/1.1"));
    }
    assert_eq!(seen.lock().requests.len(), 101, "the app would read a second last chunk as another request");
}

#[tokio::test]
async fn connections_are_kept_for_a_whole_peak_of_requests() {
    const PEAK: usize = 150;
    let app = Mock::new().await;
    let gateway = Standalone::one_worker(app.pool()).await;
    let seen = serve(app, PEAK);
    let mut clients = join_all((0..PEAK).map(|_| Wire::to(&gateway))).await;
    eventually("a peak that opens no connection", async || {
        let before = seen.lock().connections;
        for client in &mut clients {
            client.request("GET /", &[]).await;
        }
        join_all(clients.iter_mut().map(Wire::message)).await;
        (seen.lock().connections == before).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_new_instance_at_an_old_address_gets_new_connections_and_idle_ones_close() {
    let app = Mock::new().await;
    let mut gateway = Standalone::one_worker(app.pool()).await;
    let mut upstreams = Vec::new();
    for id in ["old", "new"] {
        gateway.set("app", Pool { endpoints: vec![endpoint(id, app.address())], ..app.pool() }).await;
        let reply = tokio::spawn(gateway.get("app", "/"));
        let mut upstream = app.accept().await;
        upstream.head().await;
        upstream.answer(id).await;
        assert_eq!(reply.await.unwrap().text(), id);
        upstreams.push(upstream);
    }
    for mut upstream in upstreams {
        assert_eq!(upstream.rest().await, "");
    }
}

#[tokio::test]
async fn requests_avoid_an_instance_that_refuses_or_ignores_connections() {
    let (app, refusing) = (App::start().await, closed_port());
    // A listener whose backlog is full ignores further connections.
    let backlogged = closed_port().listen(0).unwrap();
    let _backlog = TcpStream::connect(backlogged.local_addr().unwrap()).await.unwrap();
    let addresses = [refusing.local_addr().unwrap(), backlogged.local_addr().unwrap(), app.address];
    let gateway = Standalone::serving([("app", pool(&addresses))]).await;

    let posts =
        (0..12).map(|_| gateway.send(request("POST", "app", "/").body(body(vec![0; 200_000])).unwrap()));
    let answers: Vec<_> = join_all(posts).await.iter().map(|reply| reply.json()).collect();
    assert!(answers.iter().all(|answer| answer["body_bytes"] == 200_000));
    assert_eq!(gateway.get("app", "/stats").await.json()["served"], 12);
    assert!(gateway.metric(CONNECT_FAILURES, &[]).await >= 2.0);
}

#[tokio::test]
async fn a_request_waits_for_a_port_that_opens_late_until_its_hold_deadline() {
    let port = closed_port();
    let long = pool(&[port.local_addr().unwrap()]);
    let mut short = long.clone();
    short.hold.timeout = Duration::from_millis(100);
    let gateway = Standalone::serving([("app", long), ("short", short)]).await;
    assert_eq!(gateway.get("short", "/").await.verdict(), (504, "HoldTimeout"));

    let reply = tokio::spawn(gateway.send(request("POST", "app", "/").body(body("once")).unwrap()));
    let retried =
        async || (gateway.metric(CONNECT_FAILURES, &[("service", "app")]).await >= 3.0).then_some(());
    eventually("several attempts", retried).await;
    let mut upstream = Mock(port.listen(8).unwrap()).accept().await;
    assert_eq!(upstream.message().await.1, "once");
    upstream.answer("done").await;
    assert_eq!(reply.await.unwrap().text(), "done");
}

/// A POST that crosses the app's FIN cannot be sent again, so the gateway has to give the connection up first.
#[tokio::test]
async fn a_connection_is_not_reused_when_a_keep_alive_of_one_second_is_about_to_end() {
    let test = async |size: usize| {
        let app = Mock::new().await;
        let gateway = Standalone::one_worker(app.pool()).await;
        for _ in 0..3 {
            let reply =
                tokio::spawn(gateway.send(request("POST", "app", "/").body(body(vec![0; size])).unwrap()));
            let mut upstream = app.accept().await;
            upstream.message().await;
            upstream.answer("done").await;
            assert_eq!(reply.await.unwrap().text(), "done");
            gateway.wait_running(0).await;

            // A slow machine only makes the connection older.
            sleep(Duration::from_millis(950)).await;
            let next =
                tokio::spawn(gateway.send(request("POST", "app", "/").body(body(vec![0; size])).unwrap()));
            let is_reused = soon("a close", upstream.0.fill_buf()).await.is_ok_and(|bytes| !bytes.is_empty());
            assert!(!is_reused, "a POST of {size} bytes came on a connection that had been idle for 950 ms");
            let mut upstream = app.accept().await;
            upstream.message().await;
            upstream.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").await;
            assert_eq!(next.await.unwrap().status, 200);
        }
    };
    tokio::join!(test(10), test(20_000));
}

#[tokio::test]
async fn a_request_whose_client_left_during_a_failed_connect_goes_to_no_other_instance() {
    let app = Mock::new().await;
    let mut gateway = Standalone::one_worker(pool(&[app.address(), app.address()])).await;
    // The app never answers the TLS handshake, so connecting to it times out.
    let mut route = route("app", "app");
    route.hosts[0].rules[0].forwarding.tls = Some(BackendTls::new("app", Trust::Anyone));
    gateway.update(Update { routes: [(RouteId::new("app"), Some(route))].into(), ..Update::default() }).await;

    let client = Wire::asking(&gateway, "POST /", &["Content-Length: 0"]).await;
    let _unanswered = app.accept().await;
    drop(client);
    gateway.wait_running(0).await;
    assert!(app.0.accept().now_or_never().is_none(), "the second instance was dialled");
}
