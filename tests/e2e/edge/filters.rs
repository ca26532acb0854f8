//! The filters, timeouts and retries of an HTTPRoute.

use super::gateway_api::{backend_refs, behind_gateway};
use super::*;
use crate::gateway::kit::{App, Wire};
use crate::harness::{http_route, request};

fn prefix_rule(prefix: &str, filter: Value, backends: Value) -> Value {
    json!({"matches": [{"path": {"value": prefix}}], "filters": [filter], "backendRefs": backends})
}

#[tokio::test]
async fn headers_paths_and_hosts_are_edited() {
    let header = |name, value| json!([{"name": name, "value": value}]);
    let edits =
        json!({"set": header("X-Set", "ours"), "add": header("X-Add", "ours"), "remove": ["X-Remove"]});
    let mut backend = backend_refs("web");
    backend[0]["filters"] =
        json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": header("X-Side", "web")}}]);
    let rewrite = |config: Value| json!({"type": "URLRewrite", "urlRewrite": config});
    let rules = json!([
        prefix_rule("/in", json!({"type": "RequestHeaderModifier", "requestHeaderModifier": edits}), backend),
        prefix_rule(
            "/out",
            json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": edits}),
            backend_refs("web")
        ),
        prefix_rule(
            "/v1",
            rewrite(
                json!({"hostname": "inside.test", "path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}})
            ),
            backend_refs("web")
        ),
        prefix_rule(
            "/all",
            rewrite(json!({"path": {"type": "ReplaceFullPath", "replaceFullPath": "/one"}})),
            backend_refs("web")
        ),
    ]);
    let (_tidegate, address) = behind_gateway(&[&http_route("web", rules), &app("web")]).await;
    let get = |path| request("GET", "web.test", path);
    let seen = send(
        address,
        get("/in").header("x-set", "theirs").header("x-add", "theirs").header("x-remove", "theirs"),
    )
    .await
    .json();
    let seen = ["x-set", "x-add", "x-remove", "x-side"].map(|name| seen["headers"][name].as_str());
    assert_eq!(seen, [Some("ours"), Some("theirs\nours"), None, Some("web")]);
    let reply =
        send(address, get("/out?header=x-set:theirs&header=x-add:theirs&header=x-remove:theirs")).await;
    assert_eq!([reply.header("x-set"), reply.header("x-remove")], [Some("ours"), None]);
    assert_eq!(reply.headers.get_all("x-add").iter().count(), 2);
    for (path, uri, host) in [
        ("/v1/a%2Fb?c", "/a%2Fb?c", "inside.test"),
        ("/v1", "/", "inside.test"),
        ("/all/of/it", "/one", "web.test"),
    ] {
        let seen = send(address, get(path)).await.json();
        assert_eq!([&seen["uri"], &seen["host"]], [uri, host]);
    }
}

#[tokio::test]
async fn redirects_and_preflights_need_no_back_end() {
    let redirect = |prefix, config: Value| {
        prefix_rule(prefix, json!({"type": "RequestRedirect", "requestRedirect": config}), json!([]))
    };
    let cors = json!({"allowOrigins": ["*"], "allowMethods": ["*"], "allowCredentials": true});
    let rules = json!([
        redirect("/scheme", json!({"scheme": "https", "statusCode": 308})),
        redirect("/host", json!({"hostname": "new.test", "port": 80, "statusCode": 307})),
        redirect("/port", json!({"port": 8443, "statusCode": 303})),
        redirect("/old", json!({"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/new"}})),
        prefix_rule("/api", json!({"type": "CORS", "cors": cors}), json!([])),
    ]);
    let (_tidegate, address) = behind_gateway(&[&http_route("web", rules)]).await;
    for (path, status, location) in [
        ("/scheme?a", 308, "https://web.test/scheme?a"),
        ("/host", 307, "http://new.test/host"),
        ("/port", 303, "http://web.test:8443/port"),
        ("/old/a", 302, &format!("http://web.test:{}/new/a", address.port())),
    ] {
        let reply = send(address, request("GET", "web.test", path)).await;
        assert_eq!((reply.status.as_u16(), reply.header("location")), (status, Some(location)));
    }
    let preflight = request("OPTIONS", "web.test", "/api")
        .header("origin", "https://a.test")
        .header("access-control-request-method", "PUT");
    let reply = send(address, preflight).await;
    let allowed = ["origin", "methods", "credentials"]
        .map(|suffix| reply.header(&format!("access-control-allow-{suffix}")));
    assert_eq!(allowed, [Some("https://a.test"), Some("PUT"), Some("true")]);
}

#[tokio::test]
async fn mirrors_get_their_share_of_copies_and_a_sleeping_one_is_not_woken() {
    let (whole, half) = (Mock::new().await, App::start().await);
    let mirror = |name, percent| json!({"type": "RequestMirror", "requestMirror": {"backendRef": backend_refs(name)[0], "percent": percent}});
    let rules = json!([{"filters": [mirror("whole", 100), mirror("half", 50), mirror("asleep", 100)], "backendRefs": backend_refs("web")}]);
    let mirrors = documents(&[
        &service_at("whole", whole.address()),
        &service_at("half", half.address),
        &app("asleep"),
    ]);
    let (tidegate, address) = behind_gateway(&[&http_route("web", rules), &mirrors, &app("web")]).await;
    for order in ["one", "two", "three", "four"] {
        // The mirror never answers, and that must not delay the client's response.
        let reply = Reply::read(
            open(address, request("POST", "web.test", "/buy").body(body(order)).unwrap()).await.unwrap(),
        )
        .await;
        assert_eq!(responder(&reply), "web");
        let (head, copied) = whole.accept().await.message().await;
        assert!(head.starts_with("post /buy ") && copied == order, "{head}{copied}");
    }
    let served =
        async || send(half.address, request("GET", "half.test", "/stats")).await.json()["served"].clone();
    eventually("two copies", async || (served().await == 2).then_some(())).await;
    assert_asleep(&tidegate, "asleep");
}

#[tokio::test]
async fn the_request_timeout_covers_the_wake_and_the_backend_timeout_does_not() {
    let rule = |name: &str, timeouts| json!({"matches": [{"path": {"value": format!("/{name}")}}], "timeouts": timeouts, "backendRefs": backend_refs(name)});
    let rules =
        json!([rule("never", json!({"request": "300ms"})), rule("slow", json!({"backendRequest": "2s"}))]);
    let apps = documents(&[
        &app("never").env("APP_START_DELAY_MS", 600_000),
        &app("slow").env("APP_START_DELAY_MS", 2500),
    ]);
    let (_tidegate, address) = behind_gateway(&[&http_route("web", rules), &apps]).await;
    for (path, reason) in
        [("/never", Some("RouteTimeout")), ("/slow", None), ("/slow?sleep=60000", Some("BackendTimeout"))]
    {
        assert_eq!(
            send(address, request("GET", "web.test", path)).await.header("tidegate-reason"),
            reason,
            "{path}"
        );
    }
}

#[tokio::test]
async fn only_idempotent_requests_are_retried() {
    const UNAVAILABLE: &str = "HTTP/1.1 503 No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    let server = Mock::new().await;
    let rules = json!([{"retry": {"codes": [503], "attempts": 3}, "timeouts": {"backendRequest": "2s"}, "backendRefs": backend_refs("web")}]);
    let (_tidegate, address) =
        behind_gateway(&[&http_route("web", rules), &service_at("web", server.address())]).await;
    let start_request =
        |method| tokio::spawn(open(address, request(method, "web.test", "/").body(body("order")).unwrap()));
    let accept_attempt = async || -> Wire {
        let mut app = server.accept().await;
        assert_eq!(app.message().await.1, "order");
        app
    };

    let put = start_request("PUT");
    accept_attempt().await.send(UNAVAILABLE).await;
    drop(accept_attempt().await);
    let _silent = accept_attempt().await;
    accept_attempt().await.send("HTTP/1.1 201 Made\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").await;
    assert_eq!(put.await.unwrap().unwrap().status(), 201);

    for (method, attempts) in [("PUT", 4), ("POST", 1)] {
        let call = start_request(method);
        for _ in 0..attempts {
            accept_attempt().await.send(UNAVAILABLE).await;
        }
        let response = call.await.unwrap().unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers().get("tidegate-reason")),
            (503, None),
            "{method}"
        );
    }
}
