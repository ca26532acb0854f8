//! ingress-nginx's annotations, apart from the access rules.

use std::collections::BTreeSet;

use super::*;
use crate::gateway::kit::{App, Client, GRPC, Mock, Wire, open_body};
use crate::harness::{Certificate, Ingress, request};

#[tokio::test]
async fn paths_are_rewritten_and_clients_redirected() {
    let ingress_for = |name, path| Ingress::new(name).path("web.test", "ImplementationSpecific", path, "web");
    let parts: [&dyn std::fmt::Display; 7] = [
        &ingress_for("shop", "/shop(/|$)(.*)")
            .with("use-regex", true)
            .with("rewrite-target", "/$2")
            .with("upstream-vhost", "inside.test"),
        &ingress_for("old", "/old").with("permanent-redirect", "https://new.test$request_uri"),
        &ingress_for("away", "/away").with("temporal-redirect", "https://away.test/"),
        &ingress_for("pcre", "/secret(?!ive)").with("use-regex", true),
        &ingress_for("secure", "/secure").with("force-ssl-redirect", true),
        &ingress_for("root", "/")
            .with("app-root", "/app")
            .with("from-to-www-redirect", true)
            .with("load-balance", "ewma"),
        &app("web"),
    ];
    let tidegate = serve(Setup::new(), &parts).await;
    for (host, path, status, location) in [
        ("web.test", "/old/a?b=c", 301, Some("https://new.test/old/a?b=c")),
        ("web.test", "/away", 302, Some("https://away.test/")),
        ("web.test:8080", "/secure?a", 308, Some("https://web.test/secure?a")),
        ("web.test", "/", 302, Some("/app")),
        ("www.web.test", "/a?b", 308, Some("http://web.test/a?b")),
        ("web.test", "/secret", 503, None),
    ] {
        let reply = tidegate.get(host, path).await;
        assert_eq!((reply.status.as_u16(), reply.header("location")), (status, location), "{host}{path}");
    }
    assert_asleep(&tidegate, "web");
    let seen = tidegate.get("web.test", "/Shop/a%20b?c=d").await.json();
    assert_eq!((seen["uri"].as_str(), seen["host"].as_str()), (Some("/a%20b?c=d"), Some("inside.test")));
    tidegate.wait_log("load-balance has no effect").await;
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused_whether_or_not_its_length_is_announced() {
    let tidegate =
        serve(Setup::new(), &[&Ingress::to("web.test", "web").with("proxy-body-size", "1k"), &app("web")])
            .await;
    let post = |body| tidegate.send(request("POST", "web.test", "/").body(body).unwrap());
    assert_eq!(post(body(vec![0; 1025])).await.status, 413);
    assert_asleep(&tidegate, "web");
    assert_eq!(post(body(vec![0; 1024])).await.json()["body_bytes"], 1024);
    let (chunks, streamed) = open_body();
    chunks.unbounded_send(vec![0; 1025].into()).unwrap();
    assert_eq!(post(streamed).await.header("tidegate-reason"), Some("BodyTooLarge"));
}

#[tokio::test]
async fn read_and_send_timeouts_limit_idle_time_and_not_the_whole_request() {
    let ingress = Ingress::to("web.test", "web").with("proxy-read-timeout", 2).with("proxy-send-timeout", 1);
    let backend = App::start().await;
    let tidegate = serve(Setup::new(), &[&ingress, &service_at("web", backend.address)]).await;
    let (_open, stalled) = open_body();
    let (silent, streaming, upload) = tokio::join!(
        tidegate.get("web.test", "/?sleep=60000"),
        tidegate.get("web.test", "/events?count=30&every=100"),
        tidegate.send(request("POST", "web.test", "/").body(stalled).unwrap()),
    );
    assert_eq!(
        [silent.header("tidegate-reason"), upload.header("tidegate-reason")],
        [Some("BackendTimeout"); 2]
    );
    assert!(streaming.text().contains("data: 29"));
}

#[tokio::test]
async fn a_preflight_wakes_nothing_and_only_listed_origins_may_read() {
    let ingress = Ingress::to("api.test", "api")
        .with("enable-cors", true)
        .with("cors-allow-origin", "https://*.shop.test");
    let tidegate = serve(Setup::new(), &[&ingress, &app("api")]).await;
    let from = |method, origin| {
        request(method, "api.test", "/?header=access-control-allow-origin:*").header("origin", origin)
    };
    let preflight = send(
        tidegate.address,
        from("OPTIONS", "https://a.shop.test").header("access-control-request-method", "PUT"),
    )
    .await;
    assert_eq!(preflight.status, 204);
    assert_eq!(
        preflight.header("access-control-allow-methods"),
        Some("GET, PUT, POST, DELETE, PATCH, OPTIONS")
    );
    assert_asleep(&tidegate, "api");
    for (origin, allowed) in
        [("https://a.shop.test", Some("https://a.shop.test")), ("https://evil.test", None)]
    {
        let reply = send(tidegate.address, from("GET", origin)).await;
        assert_eq!(
            (reply.header("access-control-allow-origin"), reply.header("vary")),
            (allowed, Some("Origin"))
        );
    }
}

#[tokio::test]
async fn a_canary_is_chosen_by_weight_header_or_cookie() {
    let canary = Ingress::new("canary")
        .path("web.test", "Prefix", "/", "new")
        .with("canary", true)
        .with("canary-weight", 25);
    let canary = canary.with("canary-by-header", "X-Canary").with("canary-by-cookie", "beta");
    let tidegate =
        serve(Setup::new(), &[&Ingress::to("web.test", "old"), &canary, &app("old"), &app("new")]).await;
    let canary_count_in_eight_requests = async |headers: &[(&str, &str)]| {
        let mut count = 0;
        for _ in 0..8 {
            let mut request = request("GET", "web.test", "/");
            for (name, value) in headers {
                request = request.header(*name, *value);
            }
            count += usize::from(responder(&send(tidegate.address, request).await) == "new");
        }
        count
    };
    assert_eq!(canary_count_in_eight_requests(&[]).await, 2);
    assert_eq!(canary_count_in_eight_requests(&[("x-canary", "always")]).await, 8);
    assert_eq!(canary_count_in_eight_requests(&[("cookie", "a=1; beta=always")]).await, 8);
    assert_eq!(canary_count_in_eight_requests(&[("x-canary", "never"), ("cookie", "beta=always")]).await, 0);
}

#[tokio::test]
async fn a_cookie_or_a_hash_keeps_a_client_on_one_instance() {
    let by_cookie =
        Ingress::to("cookie.test", "web").with("affinity", "cookie").with("session-cookie-name", "seat");
    let by_hash = Ingress::to("hash.test", "web").with("upstream-hash-by", "$arg_user");
    let tidegate =
        serve(Setup::new(), &[&by_cookie, &by_hash, &Service::new("web").scaling("min-scale", 3)]).await;
    let pid = async |request| send(tidegate.address, request).await.json()["pid"].to_string();
    let mut used = [BTreeSet::new(), BTreeSet::new()];
    for user in 0..30 {
        let first = tidegate.get("cookie.test", "/").await;
        let cookie = first.header("set-cookie").unwrap().strip_suffix("; Path=/; HttpOnly").unwrap();
        let by_name = || request("GET", "hash.test", &format!("/?user={user}"));
        let chosen = [first.json()["pid"].to_string(), pid(by_name()).await];
        for _ in 0..2 {
            assert_eq!(
                [
                    pid(request("GET", "cookie.test", "/").header("cookie", cookie)).await,
                    pid(by_name()).await
                ],
                chosen
            );
        }
        for (pids, pid) in used.iter_mut().zip(chosen) {
            pids.insert(pid);
        }
    }
    assert!(used.iter().all(|pids| pids.len() > 1), "{used:?}");
}

#[tokio::test]
async fn the_back_end_may_speak_grpc_or_tls() {
    let (grpc, secure) = (App::start().await, Mock::new().await);
    let parts: [&dyn std::fmt::Display; 4] = [
        &Ingress::to("grpc.test", "grpc").with("backend-protocol", "GRPC"),
        &Ingress::to("app.default.localhost", "secure").with("backend-protocol", "HTTPS"),
        &service_at("grpc", grpc.address),
        &service_at("secure", secure.address()),
    ];
    let tidegate = serve(Setup::new(), &parts).await;
    let call = request("POST", "grpc.test", "/echo?grpc-status=5")
        .header("content-type", GRPC)
        .body(body("hi"))
        .unwrap();
    assert_eq!(Client::Http2.send(&tidegate, call).await.trailers["grpc-status"], "5");

    tokio::spawn(serve_tls(secure, Certificate::new(&["unchecked.test"]).acceptor()));
    assert!(Wire::asking(&tidegate, "GET /", &[]).await.head().await.starts_with("http/1.1 200"));
}
