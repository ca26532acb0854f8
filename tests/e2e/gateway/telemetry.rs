//! Metrics and the access log.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tidegate_proto::{OwnPort, PoolId, Route, RouteId, TcpMode, Update};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

use super::kit::{App, Standalone, Wire, offered, pool};
use crate::harness::{Certificate, Service, Setup, Tidegate, body, eventually, free_port, request};

const HANDSHAKE_FAILURES: &str = "tidegate_tls_handshake_failures_total";
const HANDSHAKE_FAILED: &str = "a TLS handshake failed";
const REQUESTS: &str = "tidegate_requests_total";

#[tokio::test]
async fn the_docs_list_exactly_the_metrics_and_labels_that_are_exported() {
    let (app, closed) = (App::start().await, TcpSocket::new_v4().unwrap());
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut unreachable = pool(&[closed.local_addr().unwrap()]);
    unreachable.hold.timeout = Duration::from_millis(50);
    let mut gateway = Standalone::start(&["--tls-listen", "127.0.0.1:0"]).await;
    gateway.set("app", app.pool()).await;
    gateway.set("unreachable", unreachable).await;
    offer(&mut gateway, &Certificate::new(&["app.test"])).await;
    send_cleartext(gateway.process.listener("tls").await).await;
    tokio::join!(gateway.get("app", "/"), gateway.get("unreachable", "/"));
    gateway.wait_metric(REQUESTS, 2).await;
    refuse_a_tcp_connection(&mut gateway).await;

    let page = gateway.admin("/metrics").await.text();
    let row = |declaration: &str| {
        let (name, kind) = declaration.split_once(' ').unwrap();
        let sample = page.lines().find(|line| line.starts_with(name)).unwrap();
        let labels = sample.split(['{', ',']).filter_map(|pair| Some(pair.split_once('=')?.0));
        let labels: Vec<_> =
            labels.filter(|label| *label != "le").map(|label| format!("`{label}`")).collect();
        [format!("`{name}`"), kind.to_owned(), labels.join(", ")]
    };
    let exported: BTreeSet<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(row).collect();

    let docs = include_str!("../../../docs/reference/metrics.md");
    let section = docs.split("\n## ").find(|section| section.starts_with("Gateway")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with("| `tidegate_"));
    let documented =
        rows.map(|row| [1, 2, 3].map(|cell| row.split('|').nth(cell).unwrap().trim().to_owned()));
    assert_eq!(exported, documented.collect());
}

#[tokio::test]
async fn series_are_bounded_by_the_pools_that_exist_and_have_had_traffic() {
    let app = App::start().await;
    let mut gateway = Standalone::serving([("app", app.pool()), ("unvisited", app.pool())]).await;
    for (service, path) in
        [("app", "/"), ("app", "/?status=204"), ("app", "/?status=500"), ("x", "/"), ("y", "/")]
    {
        gateway.get(service, path).await;
    }
    gateway.wait_metric(REQUESTS, 5).await;
    gateway.set("app", app.h2c_pool()).await;
    for (service, status, count) in [("app", "2xx", 2.0), ("app", "5xx", 1.0), ("", "4xx", 2.0)] {
        assert_eq!(gateway.metric(REQUESTS, &[("service", service), ("status", status)]).await, count);
    }

    gateway.update(Update { pools: [(PoolId::new("app"), None)].into(), ..Update::default() }).await;
    let page = gateway.admin("/metrics").await.text();
    assert!(!page.contains("service=\"app\"") && !page.contains("unvisited"), "{page}");
}

#[tokio::test]
async fn the_access_log_has_a_line_for_each_request_once_it_is_switched_on() {
    let setup = Setup::new().app(Service::new("shop").asleep()).args(&["--log-format", "json"]);
    let tidegate = setup.settings("logging.enable-request-log: true").start().await.routed().await;
    let get = request("GET", "shop", "/basket?token=secret").header("user-agent", "a \"quoted\" agent");
    let reply = tidegate.send(get.body(body("")).unwrap()).await;
    let line: Value = serde_json::from_str(&tidegate.wait_log("/basket").await).unwrap();
    let expected = json!({
        "client": "127.0.0.1", "method": "GET", "host": "shop.default.localhost", "path": "/basket",
        "user_agent": "a \"quoted\" agent", "status": 200, "bytes": reply.body.len(), "revision": "shop-00001",
        "lane": "direct",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&line[field], value, "{field}");
    }
    assert!(line["held_seconds"].as_f64().unwrap() <= line["seconds"].as_f64().unwrap());

    let quiet = Tidegate::start(Service::new("shop")).await.routed().await;
    quiet.get("shop", "/basket").await;
    quiet.wait_metric(REQUESTS, 1).await;
    assert!(!quiet.logs().contains("/basket"));
}

#[tokio::test]
async fn failed_tls_handshakes_are_all_counted_by_cause_and_logged_at_most_once_a_second() {
    let mut gateway = Standalone::start(&["--tls-listen", "127.0.0.1:0", "--log-format", "json"]).await;
    let certificate = Certificate::new(&["app.test"]);
    offer(&mut gateway, &certificate).await;
    let address = gateway.process.listener("tls").await;
    let mut served = certificate.connect(address, "app.test", "http/1.1").await.unwrap();
    served.write_all(b"GET / HTTP/1.0\r\nHost: app.test\r\n\r\n").await.unwrap();
    served.read_u8().await.unwrap();
    assert_eq!(gateway.metric(HANDSHAKE_FAILURES, &[]).await, 0.0);

    let began = Instant::now();
    let distrusting = Certificate::new(&["app.test"]);
    distrusting.connect(address, "app.test", "h2").await.unwrap_err();
    let line: Value = serde_json::from_str(&gateway.wait_log(HANDSHAKE_FAILED).await).unwrap();
    assert_eq!(line["level"], "WARN");
    assert!(line["client"].as_str().unwrap().starts_with("127.0.0.1"), "{line}");
    assert_ne!(line["error"].as_str().unwrap(), "");
    let cause = [("cause", line["cause"].as_str().unwrap())];
    gateway.wait_metric(HANDSHAKE_FAILURES, 1).await;

    for _ in 0..20 {
        certificate.connect(address, "app.test", "unknown-protocol").await.unwrap_err();
        send_cleartext(address).await;
    }
    gateway.wait_metric(HANDSHAKE_FAILURES, 41).await;
    assert_eq!(gateway.metric(HANDSHAKE_FAILURES, &cause).await, 1.0, "other failures have other causes");
    let lines = gateway.logs().matches(HANDSHAKE_FAILED).count();
    assert!(
        lines as f64 <= began.elapsed().as_secs_f64().ceil() + 1.0,
        "{lines} lines in {:?}",
        began.elapsed()
    );
}

async fn offer(gateway: &mut Standalone, certificate: &Certificate) {
    let route = Route { certificates: vec![offered(certificate)], ..Route::default() };
    gateway.update(Update { routes: [(RouteId::new("tls"), Some(route))].into(), ..Update::default() }).await;
}

/// Opens a TCP port that has no rule, and connects to it.
async fn refuse_a_tcp_connection(gateway: &mut Standalone) {
    let (address, tcp_sections) = (free_port(), [("*".into(), TcpMode::Passthrough)].into());
    let ports = vec![OwnPort { number: address.port(), public: 22, tcp_sections, ..OwnPort::default() }];
    let routes = [(RouteId::new("tcp"), Some(Route { ports, ..Route::default() }))].into();
    gateway.update(Update { routes, ..Update::default() }).await;
    // The gateway resets the connection at once, which `connect` itself may report. Another try would count twice.
    let is_refused = |error: std::io::Error| error.kind() == std::io::ErrorKind::ConnectionRefused;
    let has_connected = async || (!TcpStream::connect(address).await.is_err_and(is_refused)).then_some(());
    eventually("the port", has_connected).await;
    gateway.wait_metric("tidegate_tcp_connections_total", 1).await;
}

/// Speaks plain HTTP to a TLS port.
async fn send_cleartext(address: SocketAddr) {
    let mut client = Wire(BufReader::new(TcpStream::connect(address).await.unwrap()));
    client.request("GET /", &[]).await;
    client.rest().await;
}
