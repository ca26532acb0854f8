//! Real clients, over TLS.

use std::net::SocketAddr;

use futures::channel::mpsc::unbounded;
use futures::{SinkExt, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::harness::{App, Certificate, Ingress, Namespace, body, eventually, gateways, program, soon};

/// A sleeping app that speaks HTTP/1.1 at the host `web` and another that speaks h2c at `grpc`.
struct Site {
    space: Namespace,
    address: SocketAddr,
    web: String,
    grpc: String,
}

impl Site {
    async fn start(prefix: &str, app: App) -> (Self, Certificate) {
        let space = app.clone().deploy(prefix).await;
        let mut h2c = app.container("ports", json!([{"name": "h2c", "containerPort": 8080}]));
        h2c.0["metadata"]["name"] = "h2c".into();
        space.apply(h2c).await;
        space.wait_ready("ksvc/h2c").await;
        let (web, grpc) = (space.own_host("web"), space.own_host("grpc"));
        for (host, service) in [(&web, "app"), (&grpc, "h2c")] {
            space.apply(Ingress::to(host, service).tls(host, "site")).await;
        }
        let site = Self { address: SocketAddr::new(space.gateway.ip(), 443), space, web, grpc };
        let certificate = site.renew().await;
        (site, certificate)
    }

    async fn renew(&self) -> Certificate {
        let certificate = Certificate::new(&[&self.space.own_host("*")]);
        let mut secret = certificate.secret("site");
        secret["type"] = "kubernetes.io/tls".into();
        self.space.apply(secret).await;
        for pod in gateways(2).await {
            for host in [&self.web, &self.grpc] {
                let offered = async || certificate.connect((pod.ip, 8444).into(), host, "h2").await.ok();
                eventually("the certificate", offered).await;
            }
        }
        certificate
    }
}

#[tokio::test]
async fn curl_h2load_and_grpcurl_wake_apps_over_tls() {
    let (Site { address, web, grpc, space: _space }, certificate) =
        Site::start("clients", App::asleep()).await;
    let authority = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&authority, &certificate.pem).unwrap();
    let (authority, ip) = (authority.path().display(), address.ip());

    let routes = format!("--resolve {web}:80:{ip} --resolve {web}:443:{ip} --noproxy *");
    let report = "--write-out %{stderr}%{http_version},%{num_redirects}";
    let curl =
        program("curl", &format!("-fsSL --cacert {authority} {routes} {report} http://{web}/a?b"), "").await;
    assert_eq!(curl.stderr, "2,1");
    let seen = curl.json();
    assert_eq!([&seen["uri"], &seen["headers"]["x-forwarded-proto"]], ["/a?b", "https"]);

    let load = program("h2load", &format!("-n 500 -c 5 -m 10 --connect-to {address} https://{web}/"), "")
        .await
        .text();
    assert!(load.contains("protocol: h2") && load.contains("500 2xx"), "{load}");

    let call = format!(
        "-cacert {authority} -authority {grpc} -proto tests/cluster/edge/echo.proto -d @ {address} test.Echo/Say"
    );
    let echoed = program("grpcurl", &call, r#"{"text": "ebb"} {"text": "flow"}"#).await.text();
    let echoed = serde_json::Deserializer::from_str(&echoed).into_iter::<Value>().map(Result::unwrap);
    assert_eq!(Vec::from_iter(echoed), [json!({"text": "ebb"}), json!({"text": "flow"})]);
}

#[tokio::test]
async fn streams_last_a_minute_through_new_routes_and_renewals() {
    let (site, first) = Site::start("streams", App::asleep().spec("responseStartTimeoutSeconds", 2)).await;
    let Site { space, address, web, grpc } = &site;
    let stream = first.connect(*address, web, "http/1.1").await.unwrap();
    let (mut socket, _) =
        tokio_tungstenite::client_async(format!("wss://{web}/ws?greet=0"), stream).await.unwrap();
    socket.next().await.unwrap().unwrap();
    let stream = TokioIo::new(first.connect(*address, web, "h2").await.unwrap());
    let (mut h2, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let (messages, upload) = unbounded();
    let upload =
        StreamBody::new(upload.map(|text: &'static str| Ok(Frame::data(text.into())))).boxed_unsync();
    let call = http::Request::post(format!("https://{grpc}/echo")).header("content-type", "application/grpc");
    let mut call = h2.send_request(call.body(upload).unwrap()).await.unwrap();
    let events = http::Request::get(format!("https://{web}/events?count=7&every=10000")).body(body(""));
    let mut events = h2.send_request(events.unwrap()).await.unwrap();

    let mut heard = String::new();
    for round in 0..7 {
        while !heard.contains(&format!("data: {round}\n")) {
            let frame = soon("an event", events.frame()).await.unwrap().unwrap();
            heard += &String::from_utf8_lossy(frame.data_ref().unwrap());
        }
        space.apply(Ingress::to(&space.own_host(&format!("new{round}")), "app")).await;
        if round % 3 == 1 {
            site.renew().await;
        }
        socket.send(Message::text("ping")).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), Message::text("ping"));
        messages.unbounded_send("ping").unwrap();
        assert_eq!(call.frame().await.unwrap().unwrap().into_data().unwrap(), "ping");
    }
    drop(messages);
    assert_eq!(call.into_body().collect().await.unwrap().trailers().unwrap()["grpc-status"], "0");
}
