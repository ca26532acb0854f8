//! HTTP/1 byte by byte: framing, hop-by-hop headers, limits and deadlines.

use std::time::Duration;

use futures::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use super::kit::{App, Mock, Standalone, Wire};
use crate::harness::{host, soon};

#[tokio::test]
async fn hop_by_hop_headers_stop_at_the_gateway_in_both_directions() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    let hops =
        ["Connection: X-Hop, Forwarded", "X-Hop: 1", "Keep-Alive: timeout=1", "Upgrade: h2c", "X-Kept: 1"];
    let mut client = Wire::asking(&gateway, "GET /", &hops).await;
    let mut upstream = app.accept().await;
    let request = upstream.head().await;
    assert!(request.contains("forwarded: for=127.0.0.1"), "{request}");

    let hops = hops.join("\r\n").replace("Forwarded", "Content-Length");
    upstream
        .send(format!("HTTP/1.1 200 OK\r\n{hops}\r\nProxy-Authenticate: x\r\nContent-Length: 2\r\n\r\nok"))
        .await;
    let (response, body) = client.message().await;
    assert_eq!(body, "ok");
    for head in [request, response] {
        assert!(head.contains("x-kept: 1"), "{head}");
        assert!(!["x-hop", "timeout=", "h2c", "proxy-"].iter().any(|hop| head.contains(hop)), "{head}");
    }
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let app = App::start().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    let mut client = Wire::to(&gateway).await;
    let paths = ["/first?sleep=50", "/second", "/third"];
    client
        .send(paths.map(|path| format!("GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n", host("app"))).concat())
        .await;
    for path in paths {
        assert!(client.message().await.1.contains(path));
    }
}

#[tokio::test]
async fn a_request_that_comes_while_another_runs_is_not_lost() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    for header in ["Accept: */*", "Content-Length: 0", "TE: trailers"] {
        let mut client = Wire::to(&gateway).await;
        client.request("GET /first", &[header]).await;
        for path in ["/first", "/next"] {
            let mut upstream = app.accept().await;
            let head = upstream.head().await;
            assert!(head.starts_with(&format!("get {path} ")), "{header}: {head}");
            if path == "/first" {
                client.request("GET /next", &[]).await;
                // Give the gateway time to read the second request while the first is still running.
                sleep(Duration::from_millis(100)).await;
            }
            upstream.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").await;
            assert!(client.head().await.starts_with("http/1.1 200"));
        }
    }
}

#[tokio::test]
async fn http_1_0_works_on_either_side() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;

    let mut client = Wire::to(&gateway).await;
    client.send("GET / HTTP/1.0\r\n\r\n").await;
    assert!(
        client.head().await.starts_with("http/1.1 400"),
        "a request without a host is answered, although it is shorter than HTTP/2's preface"
    );

    for (version, ending) in [("1.0", "\r\n\r\nold"), ("1.1", "\r\n\r\n3\r\nold\r\n0\r\n\r\n")] {
        let mut client = Wire::to(&gateway).await;
        client
            .send(format!("GET / HTTP/{version}\r\nHost: {}\r\nConnection: close\r\n\r\n", host("app")))
            .await;
        let mut upstream = app.accept().await;
        upstream.head().await;
        upstream.send("HTTP/1.0 200 OK\r\n\r\nold").await;
        drop(upstream);
        let response = client.rest().await;
        assert!(response.ends_with(ending), "{response:?}");
    }
}

#[tokio::test]
async fn expect_continue_is_answered_and_keeps_the_connection() {
    let app = App::start().await;
    for pool in [app.pool(), app.h2c_pool()] {
        let gateway = Standalone::serving([("app", pool)]).await;
        let mut client = Wire::to(&gateway).await;
        for _ in 0..2 {
            client.request("POST /", &["Content-Length: 4", "Expect: 100-continue"]).await;
            assert!(client.head().await.starts_with("http/1.1 100"));
            client.send("body").await;
            assert!(client.message().await.1.contains(r#""body_bytes":4"#));
        }
    }
}

#[tokio::test]
async fn a_bad_request_gets_a_4xx_and_never_reaches_the_app() {
    let app = App::start().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    let (host, large) = (host("app"), "x".repeat(70_000));
    for (status, headers) in [
        (400, format!("Host: {host}:80\";for=10.0.0.1")),
        (400, format!("Host: {host}\r\nHost: other")),
        (400, format!("Host: {host}\r\nContent-Length: 1\r\nContent-Length: 2")),
        (400, format!("Host: {host}\r\nConnection: X-Forwarded-For")),
        (400, format!("Host: {host}\r\nno colon")),
        (431, format!("Host: {host}\r\nCookie: {large}")),
    ] {
        let mut client = Wire::to(&gateway).await;
        client.send(format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n")).await;
        assert!(client.head().await.starts_with(&format!("http/1.1 {status}")), "{headers:.80}");
    }
    assert_eq!(gateway.get("app", "/stats").await.json()["served"], 0);

    let mut client = Wire::asking(&gateway, "POST /", &["Transfer-Encoding: chunked"]).await;
    client.send("not a length\r\n").await;
    assert!(client.head().await.starts_with("http/1.1 400"));
}

#[tokio::test]
async fn a_head_that_trickles_in_is_dropped_but_an_idle_connection_outlasts_it() {
    let app = App::start().await;
    let gateway = &Standalone::serving([("app", app.pool())]).await;
    let used = async || {
        let mut client = Wire::asking(gateway, "GET /", &[]).await;
        client.message().await;
        client
    };
    let mut idle = used().await;
    let slow = [
        (Wire::to(gateway).await, "GET / HTTP/1.1\r\n", "More: 1\r\n"),
        (used().await, "GET / HTTP/1.1\r\n", "More: 1\r\n"),
        (Wire::to(gateway).await, "PRI * HTTP/2", ""),
    ];
    join_all(slow.map(|(mut client, start, more)| async move {
        client.send(start).await;
        let (mut reader, mut writer) = client.0.into_inner().into_split();
        tokio::spawn(async move {
            for _ in 0..120 {
                sleep(Duration::from_secs(1)).await;
                writer.write_all(more.as_bytes()).await.ok();
            }
        });
        let mut answer = Vec::new();
        soon("the connection to close", tokio::io::copy(&mut reader, &mut answer)).await.ok();
        assert_eq!(answer, b"");
    }))
    .await;
    idle.request("GET /", &[]).await;
    assert!(idle.head().await.starts_with("http/1.1 200"));
}
