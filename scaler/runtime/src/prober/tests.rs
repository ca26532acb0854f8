use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::*;

const LOCAL: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// An app that speaks one protocol only. `answer` gives the status and the body.
async fn app(h2c: bool, answer: impl Fn(Request<Bytes>) -> (u16, Vec<u8>) + Send + Sync + 'static) -> Ports {
    let listener = TcpListener::bind((LOCAL, 0)).await.unwrap();
    let actual = listener.local_addr().unwrap().port();
    let answer = Arc::new(answer);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let answer = answer.clone();
            let service = service_fn(move |request: Request<hyper::body::Incoming>| {
                let answer = answer.clone();
                async move {
                    let (head, body) = request.into_parts();
                    let body = body.collect().await.unwrap().to_bytes();
                    let (status, body) = answer(Request::from_parts(head, body));
                    let mut trailers = HeaderMap::new();
                    trailers.insert("grpc-status", if body.is_empty() { 5 } else { 0 }.into());
                    let body = Full::new(Bytes::from(body)).with_trailers(async { Some(Ok(trailers)) });
                    Ok::<_, Infallible>(Response::builder().status(status).body(body).unwrap())
                }
            });
            let server = auto::Builder::new(TokioExecutor::new());
            let server = if h2c { server.http2_only() } else { server.http1_only() };
            tokio::spawn(async move { server.serve_connection(TokioIo::new(stream), service).await });
        }
    });
    Ports { declared: 8080, actual, h2c }
}

fn check(mut probe: Value, ports: &Ports) -> Result<Check, Unsupported> {
    probe["timeoutSeconds"] = json!(30);
    Check::new(&serde_json::from_value(probe).unwrap(), ports)
}

#[test]
fn zero_a_name_and_the_declared_number_all_mean_the_serving_port() {
    let ports = Ports { declared: 8080, actual: 40001, h2c: false };
    for (written, dialled) in
        [(json!(0), 40001), (json!("http"), 40001), (json!(8080), 40001), (json!(81), 81)]
    {
        assert_eq!(check(json!({"tcpSocket": {"port": written}}), &ports).unwrap().port(), dialled);
    }
    assert_eq!(check(json!({}), &ports).unwrap().port(), 40001);
}

#[test]
fn probes_that_cannot_be_sent_are_refused() {
    let ports = Ports { declared: 8080, actual: 8080, h2c: false };
    let header = json!([{"name": "a", "value": "x\r\nb: y"}]);
    for (probe, why) in [
        (json!({"exec": {"command": ["true"]}}), Unsupported::Exec),
        (json!({"httpGet": {"port": 0, "scheme": "HTTPS"}}), Unsupported::Https),
        (json!({"tcpSocket": {"port": 70000}}), Unsupported::Port(70000)),
        (json!({"httpGet": {"port": 0, "path": "/a\nb"}}), Unsupported::Path("/a\nb".into())),
        (json!({"httpGet": {"port": 0, "httpHeaders": header}}), Unsupported::Header("a".into())),
    ] {
        assert_eq!(check(probe, &ports), Err(why));
    }
}

#[tokio::test]
async fn an_http_probe_carries_its_path_query_and_headers_in_either_protocol() {
    for h2c in [false, true] {
        let ports = app(h2c, |request| {
            let host = request.uri().host().or_else(|| request.headers()["host"].to_str().ok());
            let right = request.uri().path_and_query().unwrap() == "/ready?deep=1"
                && request.headers()["x-token"] == "t"
                && host == Some("shop.test");
            (if right { 302 } else { 400 }, Vec::new())
        })
        .await;
        let headers = json!([{"name": "X-Token", "value": "t"}, {"name": "Host", "value": "shop.test"}]);
        let probe = |path| json!({"httpGet": {"port": 0, "path": path, "httpHeaders": headers}});
        check(probe("ready?deep=1"), &ports).unwrap().run(LOCAL).await.unwrap();
        let failure = check(probe("/other"), &ports).unwrap().run(LOCAL).await.unwrap_err();
        assert_eq!(failure.to_string(), "the app answered 400 Bad Request");
    }
}

#[tokio::test]
async fn a_grpc_probe_passes_only_on_serving() {
    let ports = app(true, |request| match &request.body()[..] {
        b"\0\0\0\0\0" => (200, b"\0\0\0\0\x02\x08\x01".to_vec()),
        b"\0\0\0\0\x04\x0a\x02db" => (200, b"\0\0\0\0\x02\x08\x02".to_vec()),
        _ => (200, Vec::new()),
    })
    .await;
    let ask = |service| check(json!({"grpc": {"port": 0, "service": service}}), &ports).unwrap();
    ask("").run(LOCAL).await.unwrap();
    assert!(matches!(ask("db").run(LOCAL).await, Err(Failure::NotServing)));
    assert!(matches!(ask("unknown").run(LOCAL).await, Err(Failure::Grpc(status)) if status == "5"));
}

#[tokio::test]
async fn a_silent_app_fails_at_the_timeout() {
    let listener = TcpListener::bind((LOCAL, 0)).await.unwrap();
    let ports = Ports { declared: 8080, actual: listener.local_addr().unwrap().port(), h2c: false };
    let mut check = check(json!({"httpGet": {"port": 0}}), &ports).unwrap();
    check.timing.timeout = std::time::Duration::from_millis(50);
    assert!(matches!(check.run(LOCAL).await, Err(Failure::Timeout(_))));
}

#[tokio::test]
async fn a_start_needs_its_passes_in_a_row() {
    let statuses = [503, 200, 200, 503, 200, 200, 200];
    let tries = Arc::new(AtomicUsize::new(0));
    let seen = tries.clone();
    let ports = app(false, move |_| (statuses[seen.fetch_add(1, Ordering::SeqCst)], Vec::new())).await;
    until_ready(&[check(json!({"httpGet": {"port": 0}, "successThreshold": 3}), &ports).unwrap()], LOCAL)
        .await;
    assert_eq!(tries.load(Ordering::SeqCst), statuses.len());
}
