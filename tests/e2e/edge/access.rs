//! Access rules, which must be checked before a request wakes an app.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::*;
use crate::gateway::kit::Mock;
use crate::harness::{Ingress, nginx, request};

/// An htpasswd file with the user `ada`, whose password is `a tide of twenty letters`.
pub const USERS: &str = "ada:$apr1$e/erVzSE$.OVKyWAFxnWlxmCSi0IJ0.\n";

pub fn secret(users: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "users"}, "stringData": {"auth": users}})
}

pub fn as_user(host: &str, credentials: &str) -> Builder {
    request("GET", host, "/")
        .header("authorization", format!("Basic {}", BASE64_STANDARD.encode(credentials)))
}

#[tokio::test]
async fn basic_auth_is_checked_before_the_wake_and_a_bad_secret_closes_the_route() {
    let ingress = Ingress::to("wiki.test", "wiki")
        .with("auth-type", "basic")
        .with("auth-secret", "users")
        .with("auth-realm", "The \"wiki\"");
    let tidegate = serve(Setup::new(), &[&ingress, &app("wiki"), &secret(USERS)]).await;
    let refused = wait_responder(tidegate.address, "401", || request("GET", "wiki.test", "/")).await;
    assert_eq!(refused.header("www-authenticate"), Some(r#"Basic realm="The \"wiki\"""#));
    for wrong in ["ada:guess", "eve:a tide of twenty letters", "ada"] {
        assert_eq!(send(tidegate.address, as_user("wiki.test", wrong)).await.status, 401, "{wrong}");
    }
    assert_asleep(&tidegate, "wiki");
    let ada = || as_user("wiki.test", "ada:a tide of twenty letters");
    assert_eq!(responder(&send(tidegate.address, ada()).await), "wiki");
    assert_eq!(send(tidegate.address, as_user("wiki.test", "ada:guess")).await.status, 401);

    tidegate.edit(documents(&[&ingress, &app("wiki"), &secret("ada:plain words")])).await;
    assert_eq!(wait_responder(tidegate.address, "503", ada).await.header("tidegate-reason"), Some("Blocked"));
    assert!(!tidegate.wait_log("has no password hash").await.contains("plain words"));
}

#[tokio::test]
async fn forward_auth_decides_before_the_wake_and_only_it_sets_the_identity_headers() {
    let auth_server = Mock::new().await;
    let ingress = Ingress::to("wiki.test", "wiki")
        .with("auth-url", format!("http://{}/check", auth_server.address()))
        .with("auth-signin", "https://login.test/start")
        .with("auth-response-headers", "X-User, X-Admin");
    let tidegate = serve(Setup::new(), &[&ingress, &app("wiki")]).await;
    let request_answered_with = async |status_and_headers: &str| {
        let forged = request("GET", "wiki.test", "/a?b=c")
            .header("x-user", "eve")
            .header("x-admin", "yes")
            .header("cookie", "id=7");
        let reply = tokio::spawn(send(tidegate.address, forged));
        let mut connection = auth_server.accept().await;
        let auth_request = connection.head().await;
        for expected in ["get /check ", "cookie: id=7", "x-original-url: http://wiki.test/a?b=c"] {
            assert!(auth_request.contains(expected), "{auth_request}");
        }
        connection
            .send(format!("HTTP/1.1 {status_and_headers}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"))
            .await;
        reply.await.unwrap()
    };
    let redirected = request_answered_with("401 No\r\nSet-Cookie: state=1").await;
    assert_eq!(
        redirected.header("location"),
        Some("https://login.test/start?rd=http%3A%2F%2Fwiki%2Etest%2Fa%3Fb%3Dc")
    );
    assert_eq!((redirected.status.as_u16(), redirected.header("set-cookie")), (302, Some("state=1")));
    assert_eq!(request_answered_with("403 No").await.status, 403);
    assert_eq!(request_answered_with("302 Elsewhere\r\nLocation: /").await.status, 500);
    assert_asleep(&tidegate, "wiki");
    let seen = request_answered_with("200 OK\r\nX-User: ada").await.json();
    assert_eq!((&seen["headers"]["x-user"], &seen["headers"]["x-admin"]), (&json!("ada"), &Value::Null));
}

#[tokio::test]
async fn source_ranges_guard_an_ingress_and_every_route_to_a_knative_service() {
    let guarded = app("vault")
        .annotation(&nginx("allowlist-source-range"), "192.0.2.0/24")
        .annotation(&nginx("denylist-source-range"), "192.0.2.66");
    let admin = Ingress::new("admin")
        .path("shop.test", "Prefix", "/admin", "shop")
        .with("whitelist-source-range", "192.0.2.0/24");
    let shop = Ingress::to("shop.test", "shop").path("shop.test", "Prefix", "/vault", "vault");
    let setup = Setup::new().settings("trusted-proxies: 127.0.0.1");
    let tidegate = serve(setup, &[&guarded, &admin, &shop, &app("shop")]).await;
    let from = |client: &str, host, path| request("GET", host, path).header("x-forwarded-for", client);
    for (host, path) in
        [("vault", "/"), ("shop.test", "/vault"), ("shop.test", "/admin"), ("shop.test", "/x/..//%61dmin")]
    {
        let forged = from("192.0.2.1, 198.51.100.1", host, path);
        assert_eq!(send(tidegate.address, forged).await.status, 403, "{host}{path}");
    }
    assert_eq!(send(tidegate.address, from("192.0.2.66", "vault", "/")).await.status, 403);
    assert_eq!(send(tidegate.internal_address, request("GET", "vault.default.svc", "/")).await.status, 403);
    assert_asleep(&tidegate, "vault");
    assert_asleep(&tidegate, "shop");
    assert_eq!(responder(&send(tidegate.address, from("192.0.2.1", "vault", "/")).await), "vault");
    assert_eq!(responder(&send(tidegate.address, from("192.0.2.1", "shop.test", "/admin")).await), "shop");
}

#[tokio::test]
async fn each_client_has_its_own_rate_limit() {
    let ingress = Ingress::to("api.test", "api")
        .with("limit-rpm", 1)
        .with("limit-burst-multiplier", 2)
        .with("limit-allowlist", "192.0.2.9");
    let tidegate = serve(Setup::new().settings("trusted-proxies: 127.0.0.1"), &[&ingress, &app("api")]).await;
    tidegate.get("api", "/").await;
    for (client, admitted) in [("192.0.2.1", 3), ("192.0.2.2", 3), ("192.0.2.9", 5)] {
        for attempt in 0..5 {
            let reply =
                send(tidegate.address, request("GET", "api.test", "/").header("x-forwarded-for", client))
                    .await;
            assert_eq!(
                reply.header("tidegate-reason"),
                (attempt >= admitted).then_some("RateLimited"),
                "{client}, {attempt}"
            );
        }
    }
}

#[tokio::test]
async fn an_annotation_that_cannot_be_enforced_is_refused_by_name() {
    for (name, value) in [
        ("configuration-snippet", "if ($bad) { return 403; }"),
        ("auth-tls-verify-client", "strictly"),
        ("whitelist-source-range", "10.0.0.0/33"),
        ("whitelist-source-rnage", "10.0.0.0/8"),
        ("auth-type", "basic"),
        ("auth-url", "http://auth.test/$server_port"),
    ] {
        let mut tidegate = Setup::new().app(Ingress::to("web.test", "web").with(name, value)).spawn();
        assert!(!tidegate.wait_exit().await.success());
        let log = tidegate.logs();
        assert!(log.contains(name) && log.contains("block the route"), "{log}");
    }
}
