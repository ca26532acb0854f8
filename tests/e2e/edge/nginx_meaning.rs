//! What apps that were written for ingress-nginx rely on. `tests/nginx` compares the rest with a real nginx.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::access::{USERS, as_user, secret};
use super::*;
use crate::gateway::kit::Wire;
use crate::harness::{Ingress, request};

fn get(path: &str) -> Builder {
    request("GET", "web.test", path)
}

fn web() -> Ingress {
    Ingress::to("web.test", "web")
}

#[tokio::test]
async fn only_an_ingress_gets_nginxs_own_headers_and_never_from_the_client() {
    let tidegate = serve(Setup::new(), &[&web(), &app("web")]).await;
    let forged = |host| {
        request("GET", host, "/")
            .header("x-real-ip", "192.0.2.1")
            .header("x-scheme", "https")
            .header("proxy", "http://evil.test")
    };
    let seen =
        wait_responder(tidegate.address, "web", || forged("web.test:8080")).await.json()["headers"].take();
    let names = ["x-real-ip", "x-forwarded-port", "x-scheme", "x-forwarded-scheme", "proxy"];
    assert_eq!(
        names.map(|name| seen[name].as_str()),
        [Some("127.0.0.1"), Some("8080"), Some("http"), Some("http"), None]
    );
    let seen = send(tidegate.address, forged("web")).await.json()["headers"].take();
    assert_eq!(
        names.map(|name| seen[name].as_str()),
        [None, None, Some("https"), None, Some("http://evil.test")]
    );
}

#[tokio::test]
async fn with_satisfy_any_an_address_or_a_password_is_enough_and_the_app_gets_no_password() {
    let ingress = web().with("auth-type", "basic").with("auth-secret", "users").with("satisfy", "any");
    let ingress = ingress
        .with("allowlist-source-range", "192.0.2.0/24")
        .with("whitelist-source-range", "198.51.100.0/24");
    let tidegate =
        serve(Setup::new().settings("trusted-proxies: 127.0.0.1"), &[&ingress, &app("web"), &secret(USERS)])
            .await;
    let refused =
        wait_responder(tidegate.address, "401", || get("/").header("x-forwarded-for", "198.51.100.1")).await;
    assert!(refused.header("www-authenticate").is_some());
    assert_asleep(&tidegate, "web");
    assert_eq!(
        responder(&send(tidegate.address, get("/").header("x-forwarded-for", "192.0.2.1")).await),
        "web"
    );
    let admitted = send(tidegate.address, as_user("web.test", "ada:a tide of twenty letters")).await;
    assert_eq!(
        (responder(&admitted).as_str(), &admitted.json()["headers"]["authorization"]),
        ("web", &Value::Null)
    );
}

#[tokio::test]
async fn chosen_errors_are_answered_by_the_default_back_end_which_also_stands_in_for_an_empty_one() {
    let errors = web().with("custom-http-errors", "404,503").with("default-backend", "errors");
    let empty = Ingress::to("empty.test", "empty").with("default-backend", "errors");
    let parts: [&dyn std::fmt::Display; 5] =
        [&errors, &empty, &app("web"), &app("errors"), &service_with_endpoints("empty", &[])];
    let tidegate = serve(Setup::new(), &parts).await;
    assert_eq!(wait_responder(tidegate.address, "web", || get("/?status=500")).await.status, 500);
    assert_asleep(&tidegate, "errors");
    let page = send(tidegate.address, get("/gone?status=404").header("accept", "text/html")).await;
    assert_eq!(responder(&page), "errors");
    let told = ["x-code", "x-format", "x-original-uri", "x-ingress-name"]
        .map(|name| page.json()["headers"][name].take());
    assert_eq!(told, ["404", "text/html", "/gone?status=404", "web"]);
    assert_eq!(responder(&send(tidegate.address, request("GET", "empty.test", "/")).await), "errors");
}

#[tokio::test]
async fn a_canary_without_pods_gets_no_requests() {
    let mut canary = Ingress::to("web.test", "empty").with("canary", true).with("canary-weight", 100);
    canary.0["metadata"]["name"] = "canary".into();
    let tidegate =
        serve(Setup::new(), &[&web(), &canary, &app("web"), &service_with_endpoints("empty", &[])]).await;
    wait_responder(tidegate.address, "web", || get("/")).await;
}

#[tokio::test]
async fn aliases_prefixes_cookies_and_origins_have_nginxs_meaning() {
    let ingress = Ingress::new("web").path("web.test", "ImplementationSpecific", "/app(/|$)(.*)", "web");
    let ingress = ingress
        .with("rewrite-target", "/$2")
        .with("x-forwarded-prefix", "/app")
        .with("server-alias", "other.test");
    let ingress = ingress.with("affinity", "cookie").with("session-cookie-expires", 3600);
    let ingress = ingress.with("enable-cors", true).with("cors-allow-origin", "https://*.site.test");
    let tidegate = serve(Setup::new(), &[&ingress, &app("web")]).await;
    let from = |origin| request("GET", "other.test", "/app/a%20b").header("origin", origin);
    let reply = wait_responder(tidegate.address, "web", || from("https://a.site.test")).await;
    assert_eq!(
        (&reply.json()["uri"], &reply.json()["headers"]["x-forwarded-prefix"]),
        (&json!("/a%20b"), &json!("/app"))
    );
    assert!(reply.header("set-cookie").unwrap().contains("Expires="));
    assert_eq!(reply.header("access-control-allow-origin"), Some("https://a.site.test"));
    assert_eq!(
        send(tidegate.address, from("https://b.a.site.test")).await.header("access-control-allow-origin"),
        None
    );
}

#[tokio::test]
async fn limit_connections_counts_the_requests_that_a_client_has_open() {
    let server = Mock::new().await;
    let tidegate =
        serve(Setup::new(), &[&web().with("limit-connections", 1), &service_at("web", server.address())])
            .await;
    let first = tokio::spawn(send(tidegate.address, get("/")));
    let mut upstream = server.accept().await;
    upstream.head().await;
    assert_eq!(send(tidegate.address, get("/")).await.status, 503);
    upstream.answer("one").await;
    assert_eq!(first.await.unwrap().text(), "one");
    tokio::spawn(async move {
        upstream.head().await;
        upstream.answer("two").await;
    });
    wait_responder(tidegate.address, "200", || get("/")).await;
}

#[tokio::test]
async fn a_chunked_upload_reaches_the_app_with_a_length_if_it_is_buffered_and_fits() {
    let (buffered, streamed) =
        (web().with("proxy-request-buffering", "on"), Ingress::to("stream.test", "web"));
    let tidegate = serve(Setup::new(), &[&buffered, &streamed, &app("web")]).await;
    wait_responder(tidegate.address, "web", || get("/")).await;
    for (host, chunks, expected) in [
        ("web.test", 2, r#""content-length":"131072""#),
        ("stream.test", 2, r#""transfer-encoding":"chunked""#),
        ("web.test", 200, r#""transfer-encoding":"chunked""#),
    ] {
        let mut client = Wire::to(&tidegate).await;
        client.send(format!("POST / HTTP/1.1\r\nHost: {host}\r\nTransfer-Encoding: chunked\r\n\r\n")).await;
        client.send(format!("10000\r\n{}\r\n", "x".repeat(1 << 16)).repeat(chunks) + "0\r\n\r\n").await;
        let (_, seen) = client.message().await;
        assert!(
            seen.contains(expected) && seen.contains(&format!(r#""body_bytes":{}"#, chunks << 16)),
            "{seen}"
        );
    }
}

#[tokio::test]
async fn an_https_app_is_verified_only_when_asked() {
    let (server, certificate) = (Mock::new().await, Certificate::new(&["app.test"]));
    let authority = |name: &str, pem: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"ca.crt": pem}});
    let verifying = |host: &str, secret: &str, name: &str| {
        let ingress =
            Ingress::to(host, "web").with("backend-protocol", "HTTPS").with("proxy-ssl-verify", "on");
        ingress
            .with("proxy-ssl-secret", format!("default/{secret}"))
            .with("proxy-ssl-name", name)
            .with("proxy-ssl-server-name", "on")
    };
    let parts: [&dyn std::fmt::Display; 6] = [
        &verifying("good.test", "right", "app.test"),
        &verifying("name.test", "right", "other.test"),
        &verifying("issuer.test", "wrong", "app.test"),
        &authority("right", &certificate.pem),
        &authority("wrong", &Certificate::new(&["app.test"]).pem),
        &service_at("web", server.address()),
    ];
    let tidegate = serve(Setup::new(), &parts).await;
    tokio::spawn(serve_tls(server, certificate.acceptor()));
    assert_eq!(
        wait_responder(tidegate.address, "200", || request("GET", "good.test", "/")).await.text(),
        "app.test"
    );
    for host in ["name.test", "issuer.test"] {
        wait_responder(tidegate.address, "502", || request("GET", host, "/")).await;
    }
}

/// The fixture is what `openssl x509 -req -signkey` has long made, and so what many appliances have.
#[tokio::test]
async fn an_https_app_may_have_a_certificate_of_version_1() {
    let (server, pem) = (Mock::new().await, include_bytes!("../fixtures/x509-v1.pem"));
    let tidegate = serve(
        Setup::new(),
        &[&web().with("backend-protocol", "HTTPS"), &service_at("web", server.address())],
    )
    .await;
    let builder = rustls::ServerConfig::builder_with_provider(crate::harness::provider());
    let key = builder
        .crypto_provider()
        .key_provider
        .load_private_key(PrivateKeyDer::from_pem_slice(pem).unwrap())
        .unwrap();
    let key =
        SingleCertAndKey::from(CertifiedKey::new(vec![CertificateDer::from_pem_slice(pem).unwrap()], key));
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(key));
    let reply = tokio::spawn(send(tidegate.address, get("/")));
    let mut stream =
        tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(server.accept().await.0).await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap(), b'G');
    stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    assert_eq!(reply.await.unwrap().status, 204);
}

#[tokio::test]
async fn more_set_headers_and_custom_headers_edit_the_response() {
    let snippet = "more_set_headers 'X-Frame-Options: DENY' \"X-Host: $host\";\r\nmore_clear_headers X-Powered-By; # hidden";
    let headers = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "headers"}, "data": {"X-Team": "shop"}});
    let ingress = web().with("configuration-snippet", snippet).with("custom-headers", "default/headers");
    let tidegate = serve(Setup::new(), &[&ingress, &headers, &app("web")]).await;
    let reply = wait_responder(tidegate.address, "web", || {
        get("/?header=x-powered-by:php&header=x-frame-options:all")
    })
    .await;
    let seen = ["x-frame-options", "x-host", "x-powered-by", "x-team"].map(|name| reply.header(name));
    assert_eq!(seen, [Some("DENY"), Some("web.test"), None, Some("shop")]);
}

#[tokio::test]
#[ignore = "needs curl with Brotli and zstd on PATH"]
async fn curl_reads_each_encoding() {
    let settings = json!({"compression": true, "compression-encodings": "zstd, br, gzip"});
    let padded = app("web").env("PADDING", "tide ".repeat(2000));
    let tidegate = serve(Setup::new().settings(settings), &[&web(), &padded]).await;
    wait_responder(tidegate.address, "web", || get("/")).await;
    for (accepted, expected) in [("gzip, br, zstd", "zstd"), ("gzip, br", "br"), ("zstd;q=0, gzip", "gzip")] {
        let mut curl = tokio::process::Command::new("curl");
        curl.args([
            "-si",
            "--noproxy",
            "*",
            "--compressed",
            "-H",
            "Host: web.test",
            "-H",
            &format!("Accept-Encoding: {accepted}"),
        ]);
        let output = curl.arg(format!("http://{}/", tidegate.address)).output().await.unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        assert!(head.to_lowercase().contains(&format!("content-encoding: {expected}")), "{head}");
        assert_eq!(serde_json::from_str::<Value>(body).unwrap()["env"]["NAME"], "web");
    }
}
