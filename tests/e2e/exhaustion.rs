//! Running out of file descriptors, or of room in the log, stops neither requests nor probes.

use std::io::Read;

use futures::FutureExt;
use futures::future::join_all;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use serde_json::json;
use tokio::net::TcpStream;

use crate::gateway::kit::{App, Mock, Wire};
use crate::harness::{Ingress, Service, Setup, Tidegate, body, documents, eventually, open, request, soon};

async fn with_few_descriptors() -> Tidegate {
    let probe = json!({"httpGet": {"path": "/ready"}, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1});
    let app =
        Service::new("app").scaling("min-scale", 1).scaling("max-scale", 1).container("livenessProbe", probe);
    let tidegate = Setup::new().app(app).shell("ulimit -n 256").start().await;
    tidegate.wait_ready("app").await;
    tidegate
}

#[tokio::test]
async fn idle_clients_neither_lock_out_other_clients_nor_make_a_liveness_probe_fail() {
    let tidegate = with_few_descriptors().await;
    let (mut early, instance) = (Wire::to(&tidegate).await, tidegate.processes("app"));
    let mut idle = Vec::new();
    for _ in 0..400 {
        idle.push(TcpStream::connect(tidegate.address).await.unwrap());
    }
    tidegate.wait_log("for lack of file descriptors").await;
    assert!(tidegate.metric("tidegate_refused_connections_total", &[]).await > 0.0);
    // This request lasts for two liveness probes.
    early.request("GET /?sleep=2500", &[]).await;
    assert!(early.message().await.0.starts_with("http/1.1 200"));
    eventually("a new client to be served", async || {
        let response =
            open(tidegate.address, request("GET", "app", "/").body(body("")).unwrap()).await.ok()?;
        response.status().is_success().then_some(())
    })
    .await;
    assert_eq!(tidegate.processes("app"), instance);
}

/// Starts more HTTP/2 requests than there are descriptors, on a few connections.
async fn start_many_streams(
    tidegate: &Tidegate,
    host: &str,
) -> Vec<impl Future<Output = hyper::Result<Response<Incoming>>> + use<>> {
    let get = |url: String| Request::get(url).body(body("")).unwrap();
    let (mut clients, mut replies) = (Vec::new(), Vec::new());
    // Every client connects before any sends its requests, because no descriptor will be free after that.
    for _ in 0..3 {
        let stream = TokioIo::new(TcpStream::connect(tidegate.address).await.unwrap());
        let (mut client, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        client.send_request(get("http://nobody.test/".into())).await.unwrap();
        clients.push(client);
    }
    for client in &mut clients {
        for _ in 0..100 {
            replies.push(client.send_request(get(format!("http://{host}/?sleep=2000"))));
        }
    }
    replies
}

#[tokio::test]
async fn a_silent_auth_server_neither_uses_up_the_descriptors_nor_blocks_another_routes_auth() {
    let tidegate = with_few_descriptors().await;
    let (silent, healthy) = (Mock::new().await, App::start().await);
    let guarded = |host, server| Ingress::to(host, "app").with("auth-url", format!("http://{server}/"));
    tidegate.write(
        "apps/guarded.yaml",
        documents(&[&guarded("silent.test", silent.address()), &guarded("healthy.test", healthy.address)]),
    );
    eventually("the routes", async || (tidegate.get("healthy.test", "/").await.status == 200).then_some(()))
        .await;
    let _waiting = start_many_streams(&tidegate, "silent.test").await;
    // One route's auth requests may use 1/32 of the 256 descriptors, so exactly eight arrive.
    let _auth_requests = join_all((0..8).map(|_| silent.accept())).await;
    for _ in 0..10 {
        assert_eq!(tidegate.get("healthy.test", "/?sleep=50").await.status, 200);
    }
    assert!(silent.0.accept().now_or_never().is_none());
}

#[tokio::test]
async fn requests_for_which_there_is_no_descriptor_wait_for_one() {
    let tidegate = with_few_descriptors().await;
    let instance = tidegate.processes("app");
    for reply in
        soon("the replies", join_all(start_many_streams(&tidegate, "app.default.localhost").await)).await
    {
        assert_eq!(reply.unwrap().status(), 200);
    }
    assert!(tidegate.metric("tidegate_connect_failures_total", &[]).await > 0.0);
    assert_eq!(tidegate.processes("app"), instance);
}

#[tokio::test]
async fn a_log_that_nobody_reads_stops_nothing_and_the_dropped_lines_are_reported() {
    let setup = Setup::new().app(Service::new("app").asleep()).settings("logging.enable-request-log: true");
    // The shell reads the first lines, which have the addresses, and leaves the pipe open but unread.
    let script = "exec 3<>pipe; { for _ in 1 2 3; do read -r line; echo \"$line\"; done; } <&3 & exec 2>&3";
    nix::unistd::mkfifo(&setup.path("pipe"), Mode::S_IRWXU).unwrap();
    let mut tidegate = setup.shell(script).start().await;
    tidegate.wait_ready("app").await;

    let long_path = format!("/{}", "x".repeat(30_000));
    for _ in 0..200 {
        assert_eq!(tidegate.get("nobody", &long_path).await.status, 404);
    }
    assert_eq!(tidegate.get("app", "/").await.status, 200, "an app can still be woken");
    assert!(tidegate.metric("tidegate_dropped_log_lines_total", &[]).await > 0.0);

    // Reads until the warning appears. The last 100 bytes are kept, in case it is split between two reads.
    let mut pipe = std::fs::File::open(tidegate.path("pipe")).unwrap();
    let (mut log, mut part) = (String::new(), vec![0; 1 << 16]);
    while !log.contains("log lines were dropped") {
        let length = pipe.read(&mut part).unwrap();
        log = log.split_off(log.len().saturating_sub(100)) + &String::from_utf8_lossy(&part[..length]);
    }
    for _ in 0..10 {
        tidegate.get("nobody", &long_path).await;
    }
    assert!(tidegate.stop(Signal::SIGTERM).await.success(), "a full pipe does not keep it from exiting");
}
