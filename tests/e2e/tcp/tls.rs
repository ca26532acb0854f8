//! Connections that are routed by the server name in their TLS handshake.

use super::*;
use crate::edge::{app, responder};
use crate::harness::{Certificate, Ingress, Reply, body, http_route, open_on, request};

fn tls_route(listener: &str, host: &str, service: &str) -> Value {
    let mut route = tcp_route(listener, service);
    route["kind"] = "TLSRoute".into();
    route["spec"]["hostnames"] = json!([host]);
    route
}

/// A Kubernetes Service whose app does the TLS handshake itself, and then greets with the server name.
async fn tls_server(name: &str, certificate: &Certificate) -> String {
    let ((listener, service), acceptor) = (server(name).await, certificate.acceptor());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(mut stream) = acceptor.accept(stream).await else { continue };
            let greeting = format!("{} 0\n", stream.get_ref().1.server_name().unwrap());
            stream.write_all(greeting.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
        }
    });
    service
}

async fn greeter(certificate: &Certificate, address: SocketAddr, host: &str) -> std::io::Result<String> {
    Ok(TcpSession::start(certificate.connect(address, host, "postgresql").await?).await?.app)
}

async fn https_responder(certificate: &Certificate, address: SocketAddr, host: &str) -> String {
    let stream = certificate.connect(address, host, "http/1.1").await.unwrap();
    responder(
        &Reply::read(open_on(stream, request("GET", host, "/").body(body("")).unwrap()).await.unwrap()).await,
    )
}

#[tokio::test]
async fn one_port_passes_tls_through_or_terminates_it_or_speaks_https_by_the_server_name() {
    let (address, own) = (free_port(), Certificate::new(&["a.b.vault.test", "other.vault.test"]));
    let front = Certificate::new(&["db.test", "shop.test"]);
    let listener = |name, protocol, host, mode| {
        let tls = json!({"mode": mode, "certificateRefs": [{"name": "front"}]});
        json!({"name": name, "port": address.port(), "protocol": protocol, "hostname": host, "tls": tls})
    };
    let gateway = gateway_with(json!([
        listener("vault", "TLS", "*.vault.test", "Passthrough"),
        listener("db", "TLS", "db.test", "Terminate"),
        listener("shop", "HTTPS", "shop.test", "Terminate"),
    ]));
    let routes = documents(&[
        &tls_route("vault", "*.b.vault.test", "vault"),
        &tls_route("db", "db.test", "db"),
        &http_route("shop", json!([{"backendRefs": [{"name": "shop", "port": 80}]}])),
    ]);
    let apps =
        documents(&[&tls_server("vault", &own).await, &tcp_app("db"), &app("shop"), &front.secret("front")]);
    let tidegate = serve(Setup::new(), &[&gateway, &routes, &apps]).await;
    for (kind, name) in [("TLSRoute", "vault"), ("TLSRoute", "db"), ("HTTPRoute", "shop")] {
        wait_route_reason(&tidegate, kind, name, "ResolvedRefs", "ResolvedRefs").await;
    }
    wait_listening(address).await;

    assert_eq!(greeter(&own, address, "a.b.vault.test").await.unwrap(), "a.b.vault.test");
    assert_eq!(https_responder(&front, address, "shop.test").await, "shop");
    for unrouted in ["other.vault.test", "unknown.test"] {
        assert_eq!(
            greeter(&own, address, unrouted).await.unwrap_err().kind(),
            std::io::ErrorKind::ConnectionReset
        );
    }
    assert_asleep(&tidegate, "db");

    let mut session =
        TcpSession::start(front.connect(address, "db.test", "postgresql").await.unwrap()).await.unwrap();
    let large = vec![7; 3 << 20];
    let (mut reader, mut writer) = tokio::io::split(&mut session.stream);
    let write = async {
        writer.write_all(&large).await.unwrap();
        writer.shutdown().await.unwrap();
    };
    let mut echoed = Vec::new();
    soon("the echo", async { tokio::join!(write, reader.read_to_end(&mut echoed)) }).await.1.unwrap();
    assert!(echoed == [&large[..], b"bye\n"].concat());
}

#[tokio::test]
async fn ssl_passthrough_leaves_a_closer_host_alone_and_is_closed_by_a_protection_that_needs_http() {
    let own = Certificate::new(&["a.vault.test", "office.test", "sso.test"]);
    let front = Certificate::new(&["shop.vault.test"]);
    let passed =
        |name, host| Ingress::new(name).path(host, "Prefix", "/", "vault").with("ssl-passthrough", true);
    let parts: [&dyn Display; 7] = [
        &passed("vault", "*.vault.test"),
        &passed("office", "office.test").with("allowlist-source-range", "192.0.2.0/24"),
        &passed("sso", "sso.test").with("auth-url", "http://127.0.0.1:1/"),
        &Ingress::to("shop.vault.test", "shop").tls("shop.vault.test", "front"),
        &front.secret("front"),
        &tls_server("vault", &own).await,
        &app("shop"),
    ];
    let mut tidegate = serve(Setup::new().args(&["--tls-listen", "127.0.0.1:0"]), &parts).await;
    let address = tidegate.listener("tls").await;

    assert_eq!(greeter(&own, address, "a.vault.test").await.unwrap(), "a.vault.test");
    assert_eq!(https_responder(&front, address, "shop.vault.test").await, "shop");
    assert_eq!(tidegate.get("a.vault.test", "/").await.status, 308);
    for (host, reason) in [("office.test", "Forbidden"), ("sso.test", "Blocked")] {
        assert!(greeter(&own, address, host).await.is_err());
        assert_eq!(tidegate.metric("tidegate_refusals_total", &[("reason", reason)]).await, 1.0);
    }
}
