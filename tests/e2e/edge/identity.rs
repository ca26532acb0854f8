//! A client cannot impersonate another: neither by forging headers, nor by being given an upstream connection on
//! which the other has authenticated.

use super::*;
use crate::gateway::kit::Wire;
use crate::harness::{Ingress, nginx, request};

const ALLOW_AS_ADA: &str = "HTTP/1.1 200 OK\r\nRemote-User: ada\r\nContent-Length: 0\r\n\r\n";

#[tokio::test]
async fn no_spelling_of_an_identity_or_forwarding_header_comes_from_the_client() {
    let auth = Mock::new().await;
    let ingress = Ingress::to("wiki.test", "wiki")
        .with("auth-url", format!("http://{}/", auth.address()))
        .with("auth-response-headers", "Remote-User, Remote-Groups");
    let setup = Setup::new().settings("trusted-proxies: 127.0.0.1");
    let tidegate = serve(setup, &[&ingress, &app("wiki")]).await;
    let mut forged = request("GET", "wiki.test", "/private?a=b").header("x_api_key", "mine");
    for name in
        ["remote_user", "remote_groups", "remote.groups", "x_forwarded_for", "x-forwarded_host", "x_real_ip"]
    {
        forged = forged.header(name, "forged");
    }
    let forged = forged.header("x-original-uri", "/public").header("x_original_url", "/public");
    let reply = tokio::spawn(send(tidegate.address, forged));

    let mut server = auth.accept().await;
    let auth_request = server.head().await;
    assert!(!auth_request.contains("forged") && !auth_request.contains("/public"), "{auth_request}");
    assert!(
        auth_request.contains("x-original-uri: /private?a=b\r\n") && auth_request.contains("x_api_key: mine")
    );
    server.send(ALLOW_AS_ADA).await;

    let seen = &reply.await.unwrap().json()["headers"];
    assert!(!seen.to_string().contains("forged"), "{seen}");
    assert_eq!((&seen["remote-user"], &seen["x_api_key"]), (&json!("ada"), &json!("mine")));
}

/// Authenticates connections and not requests, as NTLM does, and answers with the name of the connection's user.
async fn authenticate_connections(server: Mock) {
    while let Ok((stream, _)) = server.0.accept().await {
        let user = parking_lot::Mutex::new(None);
        let service = service_fn(move |request: http::Request<_>| {
            let mut user = user.lock();
            if let Some(credentials) = request.headers().get("authorization") {
                *user = credentials.to_str().unwrap().split(' ').nth(1).map(String::from);
            }
            let status = if user.is_some() { 200 } else { 401 };
            std::future::ready(
                http::Response::builder().status(status).body(user.clone().unwrap_or_default()),
            )
        });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn user_of(client: &mut Wire, headers: &[&str]) -> String {
    client.request("GET /", headers).await;
    client.message().await.1
}

#[tokio::test]
async fn an_upstream_connection_authenticated_by_ntlm_serves_only_its_own_client() {
    let server = Mock::new().await;
    let setup = Setup::new().args(&["--threads", "1"]).settings("trusted-proxies: 127.0.0.1");
    let ingress = Ingress::to("app.default.localhost", "app");
    let tidegate = serve(setup, &[&ingress, &service_at("app", server.address())]).await;
    tokio::spawn(authenticate_connections(server));
    // The second case also has a hop-by-hop header, `TE`, which must make no difference.
    for (scheme, header) in [("NTLM", "Accept: */*"), ("negotiate", "TE: trailers")] {
        let (mut ada, mut eve) = (Wire::to(&tidegate).await, Wire::to(&tidegate).await);
        let credentials = format!("Authorization: {scheme} ada");
        // An idle connection to the app is closed after a second, and the client then signs in again.
        eventually("the sign-in to outlast a request", async || {
            assert_eq!(user_of(&mut ada, &[&credentials, header]).await, "ada");
            assert_eq!(user_of(&mut eve, &[header]).await, "");
            assert_eq!(user_of(&mut ada, &["X-Forwarded-For: 192.0.2.9", header]).await, "");
            (user_of(&mut ada, &[header]).await == "ada").then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn an_authenticated_connection_to_the_auth_server_does_not_admit_the_next_client() {
    let auth = Mock::new().await;
    let ingress = Ingress::to("wiki.test", "wiki").with("auth-url", format!("http://{}/", auth.address()));
    let tidegate = serve(Setup::new().args(&["--threads", "1"]), &[&ingress, &app("wiki")]).await;
    tokio::spawn(authenticate_connections(auth));
    for _ in 0..3 {
        let ada = request("GET", "wiki.test", "/").header("authorization", "Negotiate ada");
        assert_eq!(responder(&send(tidegate.address, ada).await), "wiki");
        assert_eq!(tidegate.get("wiki.test", "/").await.status, 401);
    }
}

#[tokio::test]
async fn the_same_check_on_an_ingress_and_its_service_is_made_once() {
    let auth = Mock::new().await;
    let url = format!("http://{}/", auth.address());
    let mut ingress = Ingress::to("wiki.test", "wiki");
    let mut service = app("wiki");
    for (name, value) in [("auth-url", url.as_str()), ("auth-response-headers", "Remote-User")] {
        ingress = ingress.with(name, value);
        service = service.annotation(&nginx(name), value);
    }
    let tidegate = serve(Setup::new(), &[&ingress, &service]).await;
    let reply = tokio::spawn(tidegate.get("wiki.test", "/"));
    let mut server = auth.accept().await;
    server.head().await;
    server.send(ALLOW_AS_ADA).await;
    assert_eq!(reply.await.unwrap().json()["headers"]["remote-user"], "ada");
}
