//! Certificates by SNI, their renewal, redirects and HSTS.

use futures::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use hyper_util::rt::TokioExecutor;
use tokio_tungstenite::tungstenite::Message;

use super::*;
use crate::gateway::kit::{GRPC, next_data, open_body};
use crate::harness::{Ingress, open_on, request};

fn with_tls() -> Setup {
    Setup::new().args(&["--tls-listen", "127.0.0.1:0"])
}

async fn wait_offered(address: SocketAddr, certificate: &Certificate, name: &str) {
    eventually(name, async || certificate.connect(address, name, "http/1.1").await.ok()).await;
}

async fn get(address: SocketAddr, certificate: &Certificate, name: &str) -> Reply {
    let stream = certificate.connect(address, name, "http/1.1").await.unwrap();
    Reply::read(open_on(stream, request("GET", name, "/").body(body("")).unwrap()).await.unwrap()).await
}

#[tokio::test]
async fn each_name_gets_its_own_certificate_then_a_wildcard_then_the_default() {
    let [shop, mapped, generated, other] = ["shop.test", "mapped.test", "*.default.localhost", "other.test"]
        .map(|name| Certificate::new(&[name]));
    let mapping = json!({
        "apiVersion": "serving.knative.dev/v1beta1", "kind": "DomainMapping", "metadata": {"name": "mapped.test"},
        "spec": {"ref": {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "web"}, "tls": {"secretName": "mapped"}},
    });
    let setup = with_tls().file("certs/fullchain.pem", &other.pem).file("certs/privkey.pem", &other.key);
    let setup =
        setup.settings("{certificates: default/generated, default-certificate: ./certs, hsts-max-age: 60}");
    let ingress = Ingress::to("shop.test", "web").tls("shop.test", "shop");
    let secrets =
        documents(&[&shop.secret("shop"), &mapped.secret("mapped"), &generated.secret("generated")]);
    let mut tidegate =
        serve(setup.file("apps/secrets.yaml", secrets), &[&ingress, &mapping, &app("web")]).await;
    let address = tidegate.listener("tls").await;
    tidegate
        .wait_object("DomainMapping", "mapped.test", |mapping| {
            mapping["status"]["url"] == "https://mapped.test"
        })
        .await;

    for (certificate, name) in
        [(&shop, "shop.test"), (&mapped, "mapped.test"), (&generated, "web.default.localhost")]
    {
        wait_offered(address, certificate, name).await;
        let reply = get(address, certificate, name).await;
        assert_eq!(reply.json()["headers"]["x-forwarded-proto"], "https");
        assert_eq!(reply.header("strict-transport-security"), Some("max-age=60"));
    }
    assert_eq!(get(address, &other, "other.test").await.status, 404);
    let expires = tidegate
        .metric("tidegate_certificate_expiry_timestamp_seconds", &[("certificate", "default/shop")])
        .await;
    assert!(expires > jiff::Timestamp::now().as_second() as f64);

    let redirected = tidegate.get("shop.test", "/a?b").await;
    assert_eq!(redirected.header("location").unwrap(), format!("https://shop.test:{}/a?b", address.port()));
    assert_eq!(redirected.header("strict-transport-security"), None);

    let renewed = Certificate::new(&["other.test"]);
    tidegate.write("certs/fullchain.pem", &renewed.pem);
    tidegate.write("certs/privkey.pem", &renewed.key);
    wait_offered(address, &renewed, "other.test").await;
}

#[tokio::test]
async fn a_bad_secret_leaves_the_last_good_certificate_and_other_hosts_alone() {
    let (good, neighbours) = (Certificate::new(&["a.test"]), Certificate::new(&["b.test"]));
    let routes = documents(&[
        &Ingress::to("a.test", "web").tls("a.test", "a"),
        &Ingress::to("b.test", "web").tls("b.test", "b"),
        &app("web"),
    ]);
    let mut tidegate = serve(with_tls(), &[&routes, &good.secret("a")]).await;
    let address = tidegate.listener("tls").await;
    wait_offered(address, &good, "a.test").await;
    assert!(neighbours.connect(address, "b.test", "h2").await.is_err());

    let mismatched = Certificate { key: neighbours.key.clone(), ..Certificate::new(&["a.test"]) };
    tidegate.edit(documents(&[&routes, &mismatched.secret("a"), &neighbours.secret("b")])).await;
    tidegate.wait_log("Secret default/a has a certificate and a key that cannot be used together").await;
    wait_offered(address, &neighbours, "b.test").await;
    assert_eq!(responder(&get(address, &good, "a.test").await), "web");
    assert!(!tidegate.logs().contains("PRIVATE KEY"));
}

#[tokio::test]
async fn streams_outlive_the_first_byte_timeout_new_routes_and_a_renewal() {
    let [first, second] = [(); 2].map(|()| Certificate::new(&["*.default.localhost"]));
    let timed = |name| Service::new(name).spec("responseStartTimeoutSeconds", 2);
    let apps = documents(&[&timed("web"), &timed("grpc").h2c()]);
    let mut tidegate =
        serve(with_tls().settings("certificates: default/all"), &[&apps, &first.secret("all")]).await;
    let (address, web) = (tidegate.listener("tls").await, "web.default.localhost");
    wait_offered(address, &first, web).await;

    let stream = first.connect(address, web, "http/1.1").await.unwrap();
    let (mut socket, _) = tokio_tungstenite::client_async(format!("wss://{web}/ws"), stream).await.unwrap();
    let stream = first.connect(address, web, "h2").await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let (mut h2, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let (messages, upload) = open_body();
    let call =
        http::Request::post("https://grpc.default.localhost/echo").header("content-type", GRPC).body(upload);
    let mut call = h2.send_request(call.unwrap()).await.unwrap();
    let events = http::Request::get(format!("https://{web}/events?count=100000&every=100")).body(body(""));
    let mut events = h2.send_request(events.unwrap()).await.unwrap();
    let mut ping_both_streams = async || {
        socket.send(Message::text("ping")).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), Message::text("ping"));
        messages.unbounded_send("ping".into()).unwrap();
        assert_eq!(next_data(&mut call).await, "ping");
    };
    ping_both_streams().await;

    tidegate.edit(documents(&[&apps, &second.secret("all"), &Ingress::to("new.test", "web")])).await;
    wait_offered(address, &second, web).await;
    tidegate.wait_ingresses().await;
    // Thirty events take three seconds, which is longer than the timeout for the first byte.
    while !String::from_utf8_lossy(&next_data(&mut events).await).contains("data: 30") {}
    ping_both_streams().await;
    drop(messages);
    assert_eq!(call.into_body().collect().await.unwrap().trailers().unwrap()["grpc-status"], "0");
}

#[tokio::test]
async fn an_acme_challenge_passes_for_an_app_that_is_stopped_guarded_and_redirected() {
    const CHALLENGE: &str = "/.well-known/acme-challenge/token";
    let stopped = app("web")
        .annotation("serving.knative.dev/stopped", true)
        .annotation("networking.knative.dev/http-protocol", "Redirected");
    let guarded = Ingress::to("shop.test", "web")
        .tls("shop.test", "not-issued-yet")
        .with("allowlist-source-range", "192.0.2.1");
    let with_solver_path = guarded.path("shop.test", "ImplementationSpecific", CHALLENGE, "solver");
    let solver_ingress = Ingress::new("solver").path("web.default.localhost", "Exact", CHALLENGE, "solver");
    let tidegate = serve(Setup::new(), &[&stopped, &with_solver_path, &solver_ingress, &app("solver")]).await;
    for host in ["shop.test", "web"] {
        assert_eq!(responder(&tidegate.get(host, CHALLENGE).await), "solver", "{host}");
        assert_eq!(tidegate.get(host, "/").await.status, 308, "{host}");
    }
    assert_eq!(tidegate.get("shop.test", "/.well-known/acme-challenge/other").await.status, 403);
    assert_eq!(
        send(tidegate.internal_address, request("GET", "web", "/")).await.header("tidegate-reason"),
        Some("Stopped")
    );
}

#[tokio::test]
async fn a_client_resumes_its_session_however_many_others_have_come_since() {
    let certificate = Certificate::new(&["shop.test"]);
    let ingress = Ingress::to("shop.test", "web").tls("shop.test", "shop");
    let mut tidegate = serve(with_tls(), &[&ingress, &certificate.secret("shop"), &app("web")]).await;
    let address = tidegate.listener("tls").await;
    wait_offered(address, &certificate, "shop.test").await;

    let returning = certificate.connector("http/1.1");
    let visit = async || {
        let tcp = tokio::net::TcpStream::connect(address).await.unwrap();
        let stream = returning.connect("shop.test".try_into().unwrap(), tcp).await.unwrap();
        let kind = stream.get_ref().1.handshake_kind();
        // The ticket arrives ahead of the response.
        open_on(stream, request("GET", "shop.test", "/").body(body("")).unwrap()).await.unwrap();
        kind
    };
    assert_eq!(visit().await, Some(rustls::HandshakeKind::Full));
    // Each gets two tickets, and a cache of sessions would hold 256.
    for _ in 0..150 {
        get(address, &certificate, "shop.test").await;
    }
    assert_eq!(visit().await, Some(rustls::HandshakeKind::Resumed));
}
