//! HTTP/1.1 framing that two parsers could read differently is refused or put in order, and never passed on.

use tidegate_proto::Protocol;

use super::kit::{Client, Mock, Proxy, Standalone, Transports, Wire};
use crate::harness::host;

const CHUNKS: &str = "3\r\nabc\r\n0\r\n\r\n";
const CHUNKED: &str = "Transfer-Encoding: chunked";

/// Headers that give no one length to the body `CHUNKS`.
const INVALID_HEADERS: [&str; 7] = [
    "Content-Length: 3\r\nContent-Length: 13",
    "Content-Length: 3, 13",
    "Content-Length: +13",
    "Content-Length: 0xd",
    "Content-Length: 18446744073709551629",
    "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
    "Transfer-Encoding: gzip, chunked",
];

const INVALID_CHUNKS: [&str; 7] = [
    "\r\n\r\n",
    ";a=b\r\n\r\n",
    "+3\r\nabc\r\n0\r\n\r\n",
    "0x3\r\nabc\r\n0\r\n\r\n",
    "3\r\nabcde0\r\n\r\n",
    "10000000000000003\r\nabc\r\n0\r\n\r\n",
    "3;a\rb\r\nabc\r\n0\r\n\r\n",
];

/// Headers that spell the length 3 more than once.
const REPEATED_LENGTHS: [&str; 2] = ["Content-Length: 3\r\nContent-Length: 3", "Content-Length: 3, 3"];

async fn post(gateway: &Standalone, headers: &str, body: &str) -> Wire {
    let mut client = Wire::to(gateway).await;
    client.send(format!("POST / HTTP/1.1\r\nHost: {}\r\n{headers}\r\n\r\n{body}", host("app"))).await;
    client
}

/// Sends a GET, and lets the app answer it with these bytes and close.
async fn get(gateway: &Standalone, app: &Mock, headers: &str, body: &str) -> String {
    let mut client = Wire::asking(gateway, "GET /", &["Connection: close"]).await;
    let mut upstream = app.accept().await;
    upstream.head().await;
    upstream.send(format!("HTTP/1.1 200 OK\r\nConnection: close\r\n{headers}\r\n\r\n{body}")).await;
    drop(upstream);
    client.rest().await.to_lowercase()
}

fn framing_lines(head: &str) -> Vec<&str> {
    head.lines()
        .filter(|line| line.starts_with("content-length") || line.starts_with("transfer-encoding"))
        .collect()
}

#[tokio::test]
async fn a_request_with_invalid_framing_headers_is_refused_and_its_connection_closed() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    for headers in
        INVALID_HEADERS.into_iter().chain(["Transfer-Encoding: chunked, gzip", "Content-Length : 13"])
    {
        let mut client = post(&gateway, headers, CHUNKS).await;
        tokio::select! {
            response = client.rest() => {
                assert!(["HTTP/1.1 400", "HTTP/1.1 501"].iter().any(|line| response.starts_with(line)), "{headers}: {response}");
                assert_eq!(response.matches("HTTP/1.1 ").count(), 1, "{headers}: the body was read as a request");
            }
            mut upstream = app.accept() => panic!("{headers:?} reached the app as {:?}", upstream.head().await),
        }
    }
}

#[tokio::test]
async fn a_request_with_redundant_framing_headers_is_refused_or_reaches_the_app_with_one() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    let both = ("Content-Length: 1\r\nTransfer-Encoding: chunked", CHUNKS);
    for (headers, body) in REPEATED_LENGTHS.map(|headers| (headers, "abc")).into_iter().chain([both]) {
        let mut client = post(&gateway, headers, body).await;
        tokio::select! {
            response = client.head() => assert!(response.starts_with("http/1.1 400"), "{headers}: {response}"),
            mut upstream = app.accept() => {
                let head = upstream.head().await;
                assert!(matches!(framing_lines(&head)[..], ["content-length: 3" | "transfer-encoding: chunked"]), "{head}");
                upstream.through("abc").await;
            }
        }
    }
}

#[tokio::test]
async fn an_invalid_chunk_of_a_request_gets_400_and_never_ends_the_body() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    for chunks in INVALID_CHUNKS {
        let mut client = post(&gateway, CHUNKED, "5\r\nfirst\r\n").await;
        let mut upstream = app.accept().await;
        upstream.through("first\r\n").await;
        client.send(chunks).await;
        tokio::select! {
            response = client.head() => assert!(response.starts_with("http/1.1 400"), "{chunks:?}: {response}"),
            () = async {
                let rest = upstream.try_through("0\r\n\r\n").await;
                assert!(rest.is_err(), "{chunks:?} reached the app as {rest:?}");
                std::future::pending().await
            } => {}
        }
    }
}

#[tokio::test]
async fn a_response_with_invalid_framing_never_looks_whole() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    for headers in INVALID_HEADERS {
        let response = get(&gateway, &app, headers, CHUNKS).await;
        assert!(response.starts_with("http/1.1 502"), "{headers}: {response}");
    }
    for chunks in INVALID_CHUNKS {
        let response = get(&gateway, &app, CHUNKED, chunks).await;
        assert!(
            response.starts_with("http/1.1 502") || !response.ends_with("\n0\r\n\r\n"),
            "{chunks:?}: {response}"
        );
    }
}

#[tokio::test]
async fn a_response_that_repeats_its_length_is_refused_or_reaches_the_client_with_one() {
    let app = Mock::new().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    for headers in REPEATED_LENGTHS {
        let response = get(&gateway, &app, headers, "abc").await;
        let is_in_order =
            framing_lines(&response) == ["content-length: 3"] && response.ends_with("\r\n\r\nabc");
        assert!(is_in_order || response.starts_with("http/1.1 502"), "{response}");
    }
}

#[tokio::test]
async fn bytes_after_the_end_of_a_response_never_answer_the_next_request() {
    let app = Mock::new().await;
    let gateway = Standalone::one_worker(app.pool()).await;
    let extra = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nextra";
    for (line, response) in [
        ("GET /", "200 OK\r\nContent-Length: 0\r\n\r\n"),
        ("GET /", "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
        ("GET /", "304 Not Modified\r\nContent-Length: 43\r\n\r\n"),
        ("HEAD /", "200 OK\r\nContent-Length: 43\r\n\r\n"),
    ] {
        let mut client = Wire::asking(&gateway, line, &[]).await;
        let mut upstream = app.accept().await;
        upstream.head().await;
        upstream.send(format!("HTTP/1.1 {response}{extra}")).await;
        client.head().await;
        gateway.wait_running(0).await;

        let mut next = Wire::asking(&gateway, "GET /next", &[]).await;
        assert_eq!(upstream.rest().await, "", "the connection was reused after {response:?}");
        let mut upstream = app.accept().await;
        upstream.head().await;
        upstream.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 4\r\n\r\nnext").await;
        assert_eq!(next.message().await.1, "next");
    }
}

#[tokio::test]
async fn bytes_after_a_response_that_wait_inside_tls_never_answer_the_next_request() {
    /// The first response fills one read of the gateway exactly, so the second is decrypted but left unread.
    const READ_BYTES: usize = 8 << 10;
    let transports =
        Transports { client: Client::Http1, client_tls: false, app: Protocol::Http1, app_tls: true };
    let proxy = Proxy::start(transports).await;
    let (_upload, response) = proxy.send_http1_head("GET /", "Accept: */*").await;
    let (_, _request_body, responder) = proxy.accept_http1().await;
    let padding = "x".repeat(READ_BYTES - "HTTP/1.1 200 Any\r\nContent-Length: 0\r\nPadding: \r\n\r\n".len());
    let two_heads =
        format!("Content-Length: 0\r\nPadding: {padding}\r\n\r\nHTTP/1.1 202 Any\r\nContent-Length: 0");
    let _download = responder.respond_http1(200, &two_heads).await;
    assert_eq!(response.head().await.0, 200);

    let (_upload, response) = proxy.send_http1_head("GET /next", "Accept: */*").await;
    let answer = async {
        let _download = proxy.accept_http1().await.2.respond(201, Some(0)).await;
        std::future::pending().await
    };
    let (status, ..) = tokio::select! {
        head = response.head() => head,
        never = answer => never,
    };
    assert_eq!(status, 201);
}
