//! Client connections: trusted proxies and the PROXY protocol, connection limits, slow clients and compression.

use std::io::{Read, Write};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::*;
use crate::gateway::kit::{Client, Wire, next_data};
use crate::harness::{Ingress, Load, open_on, request};

const PROXY_V1: &[u8] = b"PROXY TCP4 192.0.2.1 192.0.2.99 4711 80\r\n";
const PROXY_V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x02\xc0\0\x02\x63\x12\x67\0\x50";

/// Sends `preface` in two pieces, and then a request that claims to be from 198.51.100.1 over HTTPS.
async fn request_after(preface: &[u8], tidegate: &Tidegate) -> Reply {
    let mut stream = TcpStream::connect(tidegate.address).await.unwrap();
    for piece in preface.chunks(preface.len() / 2 + 1) {
        stream.write_all(piece).await.unwrap();
        tokio::task::yield_now().await;
    }
    let request = request("GET", "app", "/")
        .header("x-forwarded-for", "198.51.100.1")
        .header("x-forwarded-proto", "https");
    Reply::read(open_on(stream, request.body(body("")).unwrap()).await.unwrap()).await
}

#[tokio::test]
async fn only_a_trusted_proxy_can_set_the_clients_address() {
    let trusting =
        serve(Setup::new().settings("{trusted-proxies: 127.0.0.0/8, proxy-protocol: true}"), &[&app("app")])
            .await;
    let distrusting =
        serve(Setup::new().settings("{trusted-proxies: 10.0.0.0/8, proxy-protocol: true}"), &[&app("app")])
            .await;
    for (tidegate, preface, client, scheme) in [
        (&trusting, PROXY_V1, "192.0.2.1", "http"),
        (&trusting, PROXY_V2, "192.0.2.2", "http"),
        (&trusting, b"", "198.51.100.1, 127.0.0.1", "https"),
        (&distrusting, b"", "127.0.0.1", "http"),
    ] {
        let headers = request_after(preface, tidegate).await.json()["headers"].take();
        assert_eq!([&headers["x-forwarded-for"], &headers["x-forwarded-proto"]], [client, scheme]);
    }
    let mut untrusted_proxy = Wire::to(&distrusting).await;
    untrusted_proxy.send(PROXY_V1).await;
    assert!(untrusted_proxy.head().await.starts_with("http/1.1 400"));
}

#[tokio::test]
async fn one_connection_too_many_is_refused_at_once_until_another_closes() {
    for limit in ["max-connections", "max-connections-per-client"] {
        let tidegate = Setup::new().app(app("app")).settings(format!("{limit}: 2")).start().await;
        let mut open = Vec::new();
        for _ in 0..2 {
            let mut wire = Wire::asking(&tidegate, "HEAD /", &[]).await;
            assert!(wire.head().await.starts_with("http/1.1 200"));
            open.push(wire);
        }
        let refusal = Wire::asking(&tidegate, "GET /", &[]).await.rest().await.to_lowercase();
        assert!(
            refusal.starts_with("http/1.1 503") && refusal.contains("toomanyconnections"),
            "{limit}: {refusal}"
        );
        assert_eq!(tidegate.metric("tidegate_refused_connections_total", &[]).await, 1.0);
        drop(open);
        wait_responder(tidegate.address, "app", || request("GET", "app", "/")).await;
    }
}

#[tokio::test]
async fn a_head_that_never_ends_is_refused_at_its_limit() {
    let tidegate = Tidegate::start(app("app")).await;
    let mut wire = Wire::to(&tidegate).await;
    wire.send(format!("GET / HTTP/1.1\r\nX-Endless: {}", "a".repeat(200_000))).await;
    assert!(wire.head().await.starts_with("http/1.1 431"));
}

#[tokio::test]
async fn two_thousand_slow_clients_of_one_host_do_not_harm_another() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 16), hard).unwrap();
    let slow = Service::new("slow").spec("containerConcurrency", 100).scaling("max-scale", 1);
    let tidegate = serve(Setup::new(), &[&slow, &Service::new("fast")]).await;
    let load = Load::start(tidegate.address, "fast.default.localhost", "/", 4);
    let mut clients = Vec::new();
    let unfinished = ["GET / HTTP/1.1\r\n", "POST / HTTP/1.1\r\nContent-Length: 9999\r\n"];
    for index in 0..2000 {
        let mut client = Wire::to(&tidegate).await;
        let end = if index % 2 == 0 { "X-Slow: " } else { "\r\n" };
        client.send(format!("{}Host: slow.default.localhost\r\n{end}", unfinished[index % 2])).await;
        clients.push(client);
    }
    let held = async || tidegate.metric("tidegate_held_requests", &[("service", "slow")]).await;
    eventually("the uploads to queue", async || (held().await == 900.0).then_some(())).await;
    for _ in 0..3 {
        for client in &mut clients {
            // Those that were too slow with their head have been disconnected, so a write may fail.
            let _ = client.0.write_all(b"a").await;
        }
        load.wait_served(100).await;
    }
    load.finish().await.assert_flawless();
}

#[tokio::test]
async fn compression_shrinks_text_and_holds_back_no_part_of_a_stream() {
    let server = Mock::new().await;
    let parts: [&dyn std::fmt::Display; 3] =
        [&Ingress::to("mock.test", "mock"), &service_at("mock", server.address()), &app("app")];
    let tidegate = serve(Setup::new().settings("compression: true"), &parts).await;
    let accepting = |host, path, coding| {
        request("GET", host, path).header("accept-encoding", coding).body(body("")).unwrap()
    };
    for client in Client::BOTH {
        let zipped = client.send(&tidegate, accepting("app", "/", "br, gzip")).await;
        let mut text = String::new();
        flate2::read::GzDecoder::new(&zipped.body[..]).read_to_string(&mut text).unwrap();
        assert!(text.contains("\"NAME\":\"app\"") && zipped.body.len() < text.len());
        assert_eq!(responder(&client.send(&tidegate, accepting("app", "/", "gzip;q=0")).await), "app");
        assert!(
            client
                .send(&tidegate, accepting("app", "/events?count=2&every=1", "gzip"))
                .await
                .text()
                .contains("data: 1")
        );

        let respond = async {
            let mut app = server.accept().await;
            app.head().await;
            app.send("HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nConnection: close\r\n\r\n")
                .await;
            app
        };
        let (mut response, mut app) =
            tokio::join!(client.open(&tidegate, accepting("mock.test", "/", "gzip")), respond);
        let mut unzipped = flate2::write::GzDecoder::new(Vec::new());
        for token in ["{\"token\": \"one\"}\n", "{\"token\": \"two\"}\n"] {
            app.send(token).await;
            while !unzipped.get_ref().ends_with(token.as_bytes()) {
                unzipped.write_all(&next_data(&mut response).await).and_then(|()| unzipped.flush()).unwrap();
            }
        }
        drop(response);
        assert_eq!(app.rest().await, "");
    }
}
