//! What reaches the app, and what comes back.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use http::Request;
use tidegate_proto::Protocol;

use super::kit::{App, Client, H2Client, Proxy, Standalone, Transports, pool, sha256};
use crate::harness::{Reply, Service, Tidegate, body, documents, host, open, request, soon};

async fn both_kinds_of_app() -> Tidegate {
    Tidegate::start(documents(&[&Service::new("plain"), &Service::new("h2c").h2c()])).await.routed().await
}

#[tokio::test]
async fn either_client_protocol_reaches_either_app_protocol_with_bodies_intact() {
    let tidegate = both_kinds_of_app().await;
    let bytes: Vec<u8> = (0..=250).cycle().take(3_000_001).collect();
    let checksum = sha256(&bytes);
    for client in Client::BOTH {
        for (service, protocol) in [("plain", "HTTP/1.1"), ("h2c", "HTTP/2.0")] {
            let upload =
                request("PUT", service, "/a%20b/x/..//c?status=201&p=/..").body(body(bytes.clone())).unwrap();
            let reply = client.send(&tidegate, upload).await;
            assert_eq!(reply.verdict(), (201, ""));
            assert_eq!(reply.json()["protocol"], protocol);
            assert_eq!(reply.json()["uri"], "/a%20b//c?status=201&p=/..");
            assert_eq!(reply.json()["body_sha256"], checksum);

            for path in ["/download?bytes=3000001", "/download?bytes=3000001&chunked"] {
                assert!(
                    client.get(&tidegate, service, path).await.body == bytes,
                    "{client:?} {service} {path}"
                );
            }
            let head = request("HEAD", service, "/download?bytes=7").body(body("")).unwrap();
            assert_eq!(client.send(&tidegate, head).await.header("content-length"), Some("7"));
        }
    }
}

#[tokio::test]
async fn a_host_matches_in_any_spelling_and_reaches_the_app_unchanged() {
    let tidegate = Tidegate::start(Service::new("shop")).await.routed().await;
    for client in Client::BOTH {
        for host in ["Shop.DEFAULT.localhost", "shop.default.localhost:1234", "shop.default.localhost.:80"] {
            assert_eq!(client.get(&tidegate, host, "/").await.json()["host"], host);
        }
        assert_eq!(client.get(&tidegate, "x.shop.default.localhost", "/").await.verdict(), (404, "NoRoute"));
    }
}

#[tokio::test]
async fn the_app_learns_the_real_client_whatever_the_client_claims() {
    let tidegate = both_kinds_of_app().await;
    let claims = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"];
    let dropped = ["x-forwarded-port", "x-real-ip", "proxy-authorization"];
    for client in Client::BOTH {
        for host in ["plain.default.localhost:80", "h2c.default.localhost:80"] {
            let names = claims.iter().chain(&claims).chain(&dropped).chain(&["traceparent"]);
            let forged =
                names.fold(request("GET", host, "/"), |request, name| request.header(*name, "claimed"));
            let headers = &client.send(&tidegate, forged.body(body("")).unwrap()).await.json()["headers"];
            let forwarded = format!("for=127.0.0.1;host=\"{host}\";proto=http");
            assert_eq!(claims.map(|name| &headers[name]), [&forwarded, "127.0.0.1", host, "http"]);
            assert_eq!(dropped.map(|name| headers.get(name)), [None; 3]);
            assert_eq!(headers["traceparent"], "claimed");
        }
    }
}

#[tokio::test]
async fn cookies_split_by_http2_are_joined_for_an_http1_app() {
    let tidegate = Tidegate::start(Service::new("shop")).await.routed().await;
    let split = request("GET", "shop", "/").header("cookie", "a=1").header("cookie", "b=2");
    assert_eq!(tidegate.send_h2(split.body(body("")).unwrap()).await.json()["headers"]["cookie"], "a=1; b=2");
}

#[tokio::test]
async fn a_cluster_local_service_is_served_on_the_internal_port_alone() {
    let private = Service::new("db").label("networking.knative.dev/visibility", "cluster-local");
    let tidegate = Tidegate::start(private).await.routed().await;
    let get = || request("GET", "db.default.svc.cluster.local", "/").body(body("")).unwrap();
    assert_eq!(Reply::read(open(tidegate.internal_address, get()).await.unwrap()).await.status, 200);
    assert_eq!(tidegate.send(get()).await.verdict(), (404, "NoRoute"));
    assert_eq!(tidegate.get("db", "/").await.verdict(), (404, "NoRoute"));
}

#[tokio::test]
async fn an_http2_client_that_waits_for_100_continue_gets_it() {
    let app = App::start().await;
    let gateway = Standalone::serving([("app", app.pool())]).await;
    let post = Request::post(format!("http://{}/", host("app"))).header("expect", "100-continue");
    let (mut response, mut upload) = H2Client::connect(&gateway).await.open(post.body(()).unwrap()).await;
    let interim = soon("an interim response", poll_fn(|cx| response.poll_informational(cx))).await;
    assert_eq!(interim.unwrap().unwrap().status(), 100);
    upload.send_data("body".into(), true).unwrap();
    assert_eq!(soon("the response", response).await.unwrap().status(), 200);
}

#[tokio::test]
async fn the_reset_that_stops_a_refused_http2_upload_comes_some_time_after_the_response() {
    let gateway = Standalone::serving([("app", pool(&[]))]).await;
    let (client, began) = (H2Client::connect(&gateway).await, Instant::now());
    let (response, mut upload) = client.open(Request::post("http://unknown.test/").body(()).unwrap()).await;
    assert_eq!(soon("the response", response).await.unwrap().status(), 404);
    let reason = soon("a reset", poll_fn(|cx| upload.poll_reset(cx))).await;
    assert_eq!(reason.unwrap(), h2::Reason::NO_ERROR);
    assert!(began.elapsed() >= Duration::from_millis(100), "{:?}", began.elapsed());
}

#[tokio::test]
async fn a_tls_client_may_offer_only_http_1_0() {
    let transports =
        Transports { client: Client::Http1, client_tls: true, app: Protocol::Http1, app_tls: false };
    let proxy = Proxy::start(transports).await;
    let stream = proxy.certificate.connect(proxy.address, &host("app"), "http/1.0").await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"http/1.0"[..]));
}
