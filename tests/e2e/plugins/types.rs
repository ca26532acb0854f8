//! Every built-in type works from a Plugin object, on every kind of route. Each test edits one Plugin from type to type.

use std::collections::BTreeSet;

use super::every_route::{EveryRoute, Way};
use super::*;
use crate::gateway::kit::App;
use crate::harness::{Tidegate, plugin, request};

fn subject(type_: &str, config: Value) -> Value {
    plugin("subject", type_, config)
}

async fn change_to(routes: &EveryRoute, type_: &str, config: Value) {
    routes.tidegate.write("apps/app.yaml", subject(type_, config));
    routes.tidegate.wait_object("Plugin", "subject", |plugin| plugin["spec"]["type"] == type_).await;
}

/// What the app saw of a request that it served.
fn seen(reply: &Reply) -> Value {
    if reply.status == 200 { serde_json::from_slice(&reply.body).unwrap_or_default() } else { Value::Null }
}

#[tokio::test]
async fn the_types_that_decide_who_may_pass() {
    let routes = EveryRoute::start(&[subject("source-ranges", json!({"allow": ["192.0.2.0/24"]}))]).await;
    routes.tidegate.write("apps/users.yaml", users(USERS));
    routes.wait_replies("/", |reply| reply.status == 403).await;
    assert_eq!(routes.tidegate.processes(""), [0; 0], "a refusal woke an app");
    routes
        .wait_replies_to(
            |way| way.get("/").header("x-forwarded-for", "192.0.2.1"),
            |reply| reply.status == 200,
        )
        .await;

    change_to(&routes, "basic-auth", json!({"secretRef": {"name": "users"}, "realm": "Staff"})).await;
    routes.wait_replies("/", |reply| reply.header("www-authenticate") == Some("Basic realm=\"Staff\"")).await;
    routes.wait_replies_to(|way| signed_in(way.get("/")), |reply| reply.status == 200).await;

    let url = format!("http://{}/?status=$http_x_verdict&header=x-user:ada", routes.plain.address);
    change_to(&routes, "forward-auth", json!({"url": url, "allowedResponseHeaders": ["X-User"]})).await;
    let with_verdict =
        |verdict| move |way: &Way| way.get("/").header("x-verdict", verdict).header("x-user", "eve");
    routes.wait_replies_to(with_verdict("403"), |reply| reply.status == 403).await;
    routes.wait_replies_to(with_verdict("200"), |reply| seen(reply)["headers"]["x-user"] == "ada").await;

    change_to(&routes, "deny-all", json!(null)).await;
    routes.wait_replies("/", |reply| reply.header("tidegate-reason") == Some("Blocked")).await;

    change_to(&routes, "rate-limit", json!({"requests": 2, "period": "1h"})).await;
    routes.wait_replies("/", |reply| reply.status == 429).await;
    for (number, way) in routes.ways.iter().enumerate() {
        for expected in [200, 200, 429] {
            let reply =
                send(way.address, way.get("/").header("x-forwarded-for", format!("192.0.2.{number}"))).await;
            assert_eq!(reply.status, expected, "{}", way.host);
        }
    }
}

#[tokio::test]
async fn the_types_that_answer_or_change_a_request() {
    let routes =
        EveryRoute::start(&[subject("redirect", json!({"location": "https://new.test$request_uri"}))]).await;
    routes.wait_replies("/a?b", |reply| reply.header("location") == Some("https://new.test/a?b")).await;

    change_to(&routes, "cors", json!({"allowOrigins": ["https://a.test"], "allowMethods": ["PUT"]})).await;
    let preflight = |way: &Way| {
        way.get("/")
            .method("OPTIONS")
            .header("origin", "https://a.test")
            .header("access-control-request-method", "PUT")
    };
    let allows = |reply: &Reply| {
        reply.status == 204 && reply.header("access-control-allow-origin") == Some("https://a.test")
    };
    routes.wait_replies_to(preflight, allows).await;

    let set = |value| json!({"set": [{"name": "X-Team", "value": value}]});
    change_to(&routes, "headers", json!({"request": set("in"), "response": set("out")})).await;
    routes
        .wait_replies("/", |reply| {
            seen(reply)["headers"]["x-team"] == "in" && reply.header("x-team") == Some("out")
        })
        .await;

    change_to(&routes, "rewrite", json!({"path": {"prefix": "/old", "replacePrefixMatch": "/new"}})).await;
    routes.wait_replies("/old/a?b", |reply| seen(reply)["uri"] == "/new/a?b").await;

    change_to(&routes, "affinity", json!({"cookie": {"name": "pin"}})).await;
    routes
        .wait_replies("/", |reply| {
            reply.header("set-cookie").is_some_and(|cookie| cookie.starts_with("pin="))
        })
        .await;

    change_to(&routes, "compression", json!({"minSize": 1})).await;
    let accepting = |way: &Way| {
        way.get("/download?bytes=9999&header=content-type:text/plain").header("accept-encoding", "gzip")
    };
    routes.wait_replies_to(accepting, |reply| reply.header("content-encoding") == Some("gzip")).await;

    change_to(&routes, "body-limit", json!({"maxSize": 4})).await;
    for way in &routes.ways {
        let post = async |text: &'static str| {
            open(way.address, way.get("/").method("POST").body(body(text)).unwrap()).await.unwrap().status()
        };
        eventually(way.host, async || (post("12345").await == 413).then_some(())).await;
        assert_eq!(post("1234").await, 200, "{}", way.host);
    }

    let shadow = App::start().await;
    routes.tidegate.write("apps/shadow.yaml", yaml(&kube_service("shadow", shadow.address)));
    change_to(&routes, "mirror", json!({"backendRef": {"name": "shadow"}})).await;
    let copies =
        async || send(shadow.address, request("GET", "shadow", "/stats")).await.json()["served"].as_u64();
    routes.tidegate.wait_condition("Plugin", "subject", "Ready", "True").await;
    routes.tidegate.wait_ingresses().await;
    for (way, count) in routes.ways.iter().zip(1..) {
        assert_eq!(send(way.address, way.get("/")).await.status, 200, "{}", way.host);
        eventually(way.host, async || (copies().await == Some(count)).then_some(())).await;
    }
}

#[tokio::test]
async fn the_types_that_ask_for_credentials() {
    let key = json!({"name": "keys", "key": "key"});
    let api_key = json!({"secretRefs": [key]});
    let routes = EveryRoute::start(&[subject("api-key", api_key.clone())]).await;
    let (password, authority) = ("0123456789".repeat(4), crate::harness::Certificate::new(&["ca.test"]).pem);
    let data = json!({"key": password, "ca.crt": authority});
    routes.tidegate.write(
        "apps/keys.yaml",
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": data}),
    );
    routes.wait_replies("/", |reply| reply.status == 401).await;

    change_to(&routes, "client-certificate", json!({"caRef": {"name": "keys", "key": "ca.crt"}})).await;
    routes.wait_replies("/", |reply| reply.status == 400).await;

    // That app is no provider, and so nobody is let in.
    let issuer = format!("http://{}", routes.plain.address);
    change_to(&routes, "jwt", json!({"issuer": issuer})).await;
    routes
        .wait_replies("/", |reply| {
            reply.header("www-authenticate").is_some_and(|scheme| scheme.starts_with("Bearer"))
        })
        .await;

    change_to(&routes, "oidc", json!({"issuer": issuer, "clientId": "app", "cookieSecretRef": key})).await;
    routes
        .wait_replies_to(
            |way| way.get("/").header("accept", "text/html"),
            |reply| reply.status.is_server_error() && reply.header("tidegate-reason") != Some("Blocked"),
        )
        .await;
    assert_eq!(routes.tidegate.processes(""), [0; 0], "a refusal woke an app");

    let office = json!({"type": "source-ranges", "config": {"allow": ["192.0.2.0/24"]}});
    change_to(&routes, "any-of", json!({"plugins": [office, {"type": "api-key", "config": api_key}]})).await;
    routes
        .wait_replies_to(|way| way.get("/").header("x-api-key", &password), |reply| reply.status == 200)
        .await;
    routes.wait_replies("/", |reply| reply.status == 401).await;
}

#[tokio::test]
async fn the_types_that_make_or_change_a_response() {
    let routes =
        EveryRoute::start(&[subject("direct-response", json!({"statusCode": 410, "body": "Gone."}))]).await;
    routes.wait_replies("/", |reply| reply.status == 410 && reply.text() == "Gone.").await;

    change_to(&routes, "acme-challenge", json!({"thumbprint": "print"})).await;
    routes.wait_replies("/.well-known/acme-challenge/token", |reply| reply.text() == "token.print").await;

    change_to(&routes, "response-rewrite", json!({"location": {"from": "/old", "to": "/new"}})).await;
    routes.wait_replies("/?header=location:/old/a", |reply| reply.header("location") == Some("/new/a")).await;

    let substitutions = json!([{"from": "/before", "to": "/after"}]);
    change_to(&routes, "sub-filter", json!({"substitutions": substitutions, "types": ["*"]})).await;
    routes.wait_replies("/before", |reply| seen(reply)["uri"] == "/after").await;

    change_to(&routes, "error-pages", json!({"statusCodes": [418], "backendRef": {"name": "plain"}})).await;
    routes.wait_replies("/?status=418", |reply| seen(reply)["headers"]["x-code"] == "418").await;

    change_to(&routes, "model-router", json!({"models": {"chat": "plain"}})).await;
    routes.wait_replies("/v1/models", |reply| seen(reply)["data"][0]["id"] == "chat").await;

    change_to(&routes, "concurrency-limit", json!({"requests": 1})).await;
    let first = &routes.ways[0];
    let open_download = async || {
        open(first.address, first.get("/download?bytes=9999999999").body(body("")).unwrap()).await.unwrap()
    };
    let _held = eventually("the limit", async || {
        let held = open_download().await;
        (held.status() == 200 && send(first.address, first.get("/")).await.status == 503).then_some(held)
    })
    .await;
    routes.wait_replies("/", |reply| reply.status == 503).await;
}

#[test]
fn no_built_in_type_is_left_out_of_this_file() {
    let is_tested = |name: &&str| {
        let source = include_str!("types.rs");
        source.contains(&format!("subject(\"{name}\"")) || source.contains(&format!("&routes, \"{name}\""))
    };
    let registry = tidegate::builtin_plugins();
    let untested: BTreeSet<_> =
        registry.types().map(|entry| entry.name()).filter(|name| !is_tested(name)).collect();
    assert_eq!(untested, BTreeSet::new());
}

#[tokio::test]
async fn the_example_limits_its_app_and_adds_a_header() {
    let tidegate = Tidegate::start(include_str!("../../../conf/examples/plugins.yaml")).await;
    let reply = wait_status(tidegate.address, 200, || request("GET", "hello", "/")).await;
    assert_eq!(reply.header("x-frame-options"), Some("DENY"));
    wait_status(tidegate.address, 429, || request("GET", "hello", "/")).await;
}
