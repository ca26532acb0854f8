//! Real clients, over TLS.

use std::net::SocketAddr;

use futures::channel::mpsc::unbounded;
use futures::{SinkExt, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::harness::{
    App, Certificate, Ingress, Namespace, body, eventually, run_program, soon, wait_gateways,
};

/// Two sleeping apps behind TLS: one speaks HTTP/1.1 at the host `web`, and the other h2c at the host `grpc`.
struct TlsApps {
    namespace: Namespace,
    address: SocketAddr,
    web: String,
    grpc: String,
}

impl TlsApps {
    async fn start(prefix: &str, app: App) -> (Self, Certificate) {
        let namespace = app.clone().deploy(prefix).await;
        let mut h2c = app.container("ports", json!([{"name": "h2c", "containerPort": 8080}]));
        h2c.0["metadata"]["name"] = "h2c".into();
        namespace.apply(h2c).await;
        namespace.wait_ready("ksvc/h2c").await;
        let (web, grpc) = (namespace.custom_host("web"), namespace.custom_host("grpc"));
        for (host, service) in [(&web, "app"), (&grpc, "h2c")] {
            namespace.apply(Ingress::to(host, service).tls(host, "site")).await;
        }
        let apps = Self { address: SocketAddr::new(namespace.gateway.ip(), 443), namespace, web, grpc };
        let certificate = apps.renew().await;
        (apps, certificate)
    }

    async fn renew(&self) -> Certificate {
        let certificate = Certificate::new(&[&self.namespace.custom_host("*")]);
        let mut secret = certificate.secret("site");
        secret["type"] = "kubernetes.io/tls".into();
        self.namespace.apply(secret).await;
        for pod in wait_gateways(2).await {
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
    let (TlsApps { address, web, grpc, namespace: _namespace }, certificate) =
        TlsApps::start("clients", App::asleep()).await;
    let ca_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca_file, &certificate.pem).unwrap();
    let (ca_file, ip) = (ca_file.path().display(), address.ip());

    let resolve = format!("--resolve {web}:80:{ip} --resolve {web}:443:{ip} --noproxy *");
    let write_out = "--write-out %{stderr}%{http_version},%{num_redirects}";
    let curl =
        run_program("curl", &format!("-fsSL --cacert {ca_file} {resolve} {write_out} http://{web}/a?b"), "")
            .await;
    assert_eq!(curl.stderr, "2,1");
    let seen = curl.json();
    assert_eq!([&seen["uri"], &seen["headers"]["x-forwarded-proto"]], ["/a?b", "https"]);

    let load = run_program("h2load", &format!("-n 500 -c 5 -m 10 --connect-to {address} https://{web}/"), "")
        .await
        .text();
    assert!(load.contains("protocol: h2") && load.contains("500 2xx"), "{load}");

    let call = format!(
        "-cacert {ca_file} -authority {grpc} -proto tests/cluster/edge/echo.proto -d @ {address} test.Echo/Say"
    );
    let echoed = run_program("grpcurl", &call, r#"{"text": "ebb"} {"text": "flow"}"#).await.text();
    let echoed = serde_json::Deserializer::from_str(&echoed).into_iter::<Value>().map(Result::unwrap);
    assert_eq!(Vec::from_iter(echoed), [json!({"text": "ebb"}), json!({"text": "flow"})]);
}

#[tokio::test]
async fn streams_last_a_minute_through_new_routes_and_renewals() {
    let (apps, first) = TlsApps::start("streams", App::asleep().spec("responseStartTimeoutSeconds", 2)).await;
    let TlsApps { namespace, address, web, grpc } = &apps;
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

    let mut received = String::new();
    for round in 0..7 {
        while !received.contains(&format!("data: {round}\n")) {
            let frame = soon("an event", events.frame()).await.unwrap().unwrap();
            received += &String::from_utf8_lossy(frame.data_ref().unwrap());
        }
        namespace.apply(Ingress::to(&namespace.custom_host(&format!("new{round}")), "app")).await;
        if round % 3 == 1 {
            apps.renew().await;
        }
        socket.send(Message::text("ping")).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), Message::text("ping"));
        messages.unbounded_send("ping").unwrap();
        assert_eq!(call.frame().await.unwrap().unwrap().into_data().unwrap(), "ping");
    }
    drop(messages);
    assert_eq!(call.into_body().collect().await.unwrap().trailers().unwrap()["grpc-status"], "0");
}
