//! Requests that wait for an instance or a slot.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::future::join_all;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::TcpStream;

use super::kit::{App, Mock, Standalone, StartGate, Wire, open_body, pool, sha256};
use crate::harness::{Reply, Service, Setup, Tidegate, body, documents, eventually, host, request, soon};

const MAX_HELD: &str = "tidegate.dev/max-held";

#[tokio::test]
async fn held_requests_run_in_the_order_in_which_they_came() {
    let gate = StartGate::new();
    let app = gate.service("app").spec("containerConcurrency", 1).scaling("max-scale", 1);
    let tidegate = Tidegate::start(app).await.routed().await;
    let mut replies = Vec::new();
    for held in 1..=8 {
        replies.push(tokio::spawn(tidegate.get("app", "/?sleep=5")));
        tidegate.wait_held(held).await;
    }
    gate.let_one_through().await;
    for (reply, position) in replies.into_iter().zip(1..) {
        let answer = reply.await.unwrap().json();
        assert_eq!([&answer["served"], &answer["peak"]], [position, 1]);
    }
}

#[tokio::test]
async fn an_overloaded_app_overflows_alone_and_abandoned_requests_never_reach_it() {
    let app = Service::new("app").spec("containerConcurrency", 2).scaling("max-scale", 1);
    let tidegate =
        Tidegate::start(documents(&[&app.template_annotation(MAX_HELD, 20), &Service::new("front")]))
            .await
            .routed()
            .await;
    let busy = join_all([(); 2].map(|()| Wire::asking(&tidegate, "GET /?sleep=3600000", &[]))).await;
    tidegate.wait_running(2).await;

    for _ in 0..3 {
        let mut abandoned = Vec::new();
        for n in 0..19 {
            let mut wire = Wire::asking(&tidegate, "POST /", &["Content-Length: 1000"]).await;
            wire.send(vec![b'x'; [0, 500, 1000][n % 3]]).await;
            abandoned.push(wire);
        }
        let over_h2 = tokio::spawn(tidegate.send_h2(request("POST", "app", "/").body(body("x")).unwrap()));
        tidegate.wait_held(20).await;

        let overflow = tidegate.send(request("POST", "app", "/").body(body("x")).unwrap()).await;
        assert_eq!((overflow.verdict(), overflow.header("retry-after")), ((503, "QueueFull"), Some("1")));
        assert_eq!(tidegate.get("front", "/").await.status, 200);

        drop(abandoned);
        over_h2.abort();
        tidegate.wait_held(0).await;
    }
    drop(busy);
    assert_eq!(tidegate.get("app", "/").await.json()["served"], 3);
}

#[tokio::test]
async fn all_queues_together_are_bounded() {
    let gate = StartGate::new();
    let apps = documents(&[&gate.service("one"), &gate.service("two")]);
    let tidegate = Setup::new().app(apps).settings("max-held-total: 3").start().await.routed().await;
    let _held = ["one", "one", "two"].map(|service| tokio::spawn(tidegate.get(service, "/")));
    tidegate.wait_held(3).await;
    assert_eq!(tidegate.get("two", "/").await.verdict(), (503, "QueueFull"));
}

#[tokio::test]
async fn a_hold_times_out_with_the_request_timeout_and_the_app_goes_on_starting() {
    let gate = StartGate::new();
    let tidegate = Tidegate::start(gate.service("app").spec("timeoutSeconds", 1)).await.routed().await;
    let reply = tidegate.get("app", "/").await;
    assert_eq!((reply.verdict(), reply.header("retry-after")), ((504, "HoldTimeout"), Some("5")));

    gate.let_one_through().await;
    tidegate.wait_log("listening on").await;
    let answered = async || Some(tidegate.get("app", "/stats").await).filter(|reply| reply.status == 200);
    assert_eq!(eventually("the app to serve", answered).await.json()["served"], 0);
}

#[tokio::test]
async fn uploads_to_a_sleeping_app_arrive_whole_without_passing_through_memory() {
    const SIZE: usize = 24 << 20;
    let gate = StartGate::new();
    let tidegate = Tidegate::start(gate.service("app").scaling("max-scale", 1)).await.routed().await;
    let before = peak_memory(&tidegate);
    let bytes: Bytes = (0..=250).collect::<Vec<u8>>().repeat(SIZE / 251).into();
    let post = || request("POST", "app", "/");
    let (chunks, chunked) = open_body();
    chunks.unbounded_send(bytes.clone()).unwrap();
    drop(chunks);
    let uploads = [
        tokio::spawn(tidegate.send(post().body(body(bytes.clone())).unwrap())),
        tokio::spawn(tidegate.send(post().body(chunked).unwrap())),
        tokio::spawn(tidegate.send_h2(post().body(body(bytes.clone())).unwrap())),
    ];
    let length = format!("Content-Length: {}", bytes.len());
    let mut expecting = Wire::asking(&tidegate, "POST /", &[&length, "Expect: 100-continue"]).await;
    tidegate.wait_held(4).await;

    gate.let_one_through().await;
    assert!(expecting.head().await.starts_with("http/1.1 100"));
    expecting.send(&bytes).await;
    let checksum = sha256(&bytes);
    assert!(expecting.message().await.1.contains(&checksum));
    for upload in uploads {
        assert_eq!(upload.await.unwrap().json()["body_sha256"], checksum);
    }
    assert!(peak_memory(&tidegate) - before < SIZE, "a whole body was in memory");
}

#[tokio::test]
async fn a_cancelled_upload_never_looks_complete() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    let mut client = Wire::asking(&gateway, "POST /", &["Transfer-Encoding: chunked"]).await;
    client.send("4\r\nhalf\r\n").await;
    let mut upload = app.accept().await;
    upload.through("half\r\n").await;
    drop(client);
    assert_eq!(upload.rest().await, "");

    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(gateway.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let post = http::Request::post(format!("http://{}/", host("app"))).body(()).unwrap();
    let (_response, mut stream) = client.send_request(post, false).unwrap();
    stream.send_data("half".into(), false).unwrap();
    let mut upload = app.accept().await;
    upload.through("half\r\n").await;
    stream.send_reset(h2::Reason::CANCEL);
    assert_eq!(upload.rest().await, "");
}

#[tokio::test]
async fn held_uploads_do_not_block_other_streams_of_their_connection() {
    let app = App::start().await;
    let gateway = Standalone::serving([("asleep", pool(&[])), ("awake", app.pool())]).await;
    let stream = TokioIo::new(TcpStream::connect(gateway.address).await.unwrap());
    let (mut client, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let bytes = Bytes::from(vec![0; 1 << 20]);
    let mut upload = |service| {
        client.send_request(
            http::Request::post(format!("http://{}/", host(service))).body(body(bytes.clone())).unwrap(),
        )
    };
    let _held: Vec<_> = (0..99).map(|_| upload("asleep")).collect();
    gateway.wait_held(99).await;
    let response = soon("the other upload", upload("awake")).await.unwrap();
    assert_eq!(Reply::read(response).await.json()["body_bytes"], bytes.len());
}

#[tokio::test]
async fn a_burst_is_shared_with_instances_that_are_ready_later() {
    for (limit, requests) in [(2, 6), (0, 90)] {
        let gate = StartGate::new();
        let app = gate.service("app").spec("containerConcurrency", limit).scaling("target", requests / 3);
        let tidegate = Tidegate::start(app.scaling("max-scale", 3)).await.routed().await;
        let start_request = |_| {
            let (sender, upload) = open_body();
            (sender, tokio::spawn(tidegate.send(request("POST", "app", "/").body(upload).unwrap())))
        };
        let (unfinished, replies): (Vec<_>, Vec<_>) = (0..requests).map(start_request).unzip();
        tidegate.wait_held(requests).await;
        let all_starting = async || (tidegate.processes("app").len() >= 6).then_some(());
        eventually("three instances, each a shell and its sleep", all_starting).await;
        for ready in 1..=3 {
            gate.let_one_through().await;
            tidegate.wait_running(ready * requests / 3).await;
        }

        drop(unfinished);
        let mut served = BTreeMap::new();
        for reply in replies {
            *served.entry(Value::to_string(&reply.await.unwrap().json()["pid"])).or_insert(0) += 1;
        }
        assert_eq!(served.into_values().collect::<Vec<_>>(), [requests / 3; 3]);
    }
}

/// The process's peak resident memory, in bytes.
fn peak_memory(tidegate: &Tidegate) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", tidegate.pid())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<usize>().unwrap() << 10
}
