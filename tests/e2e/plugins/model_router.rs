//! `model-router`: one OpenAI-style URL for several models.

use http_body_util::BodyExt;

use super::*;
use crate::edge::{self, assert_asleep, responder, serve};
use crate::gateway::kit::{open_body, sha256};
use crate::harness::{Body, Ingress, Tidegate, http_route, plugin, request, soon, with_plugins};

const CHAT: &str = "/v1/chat/completions";

fn router() -> Value {
    let models = json!({"org/chat:7b": "chat", "embed": {"group": "serving.knative.dev", "name": "embed"}, "gone": "gone"});
    plugin("models", "model-router", json!({"models": models, "maxSize": "1Mi"}))
}

/// The Ingress has to name a back end, and names one of the models.
async fn start(others: &[Value], embed: Value) -> Tidegate {
    let ingress = with_plugins(Ingress::to("models.test", "chat").0, "models");
    serve(setup(), &[&router(), &ingress, &edge::app("chat"), &embed, &yaml(others)]).await
}

fn post(path: &str, content: Body) -> http::Request<Body> {
    request("POST", "models.test", path).body(content).unwrap()
}

fn asking(model: &str) -> Body {
    body(json!({"messages": [{"model": "other"}], "model": model}).to_string())
}

fn error_of(reply: &Reply) -> (u16, String) {
    assert_eq!(reply.header("content-type"), Some("application/json"));
    let error = &reply.json()["error"];
    assert!(error["message"].is_string() && error["type"].is_string(), "{error}");
    (reply.status.as_u16(), error["code"].as_str().unwrap().into())
}

#[tokio::test]
async fn listing_and_mistakes_wake_nothing_and_are_worded_for_openai_clients() {
    let tidegate = start(&[], edge::app("embed").0).await;
    let list = tidegate.get("models.test", "/v1/models").await.json();
    let names = Vec::from_iter(list["data"].as_array().unwrap().iter().map(|model| model["id"].clone()));
    assert_eq!((&list["object"], json!(names)), (&json!("list"), json!(["embed", "gone", "org/chat:7b"])));
    assert_eq!(tidegate.get("models.test", "/v1/models/org%2Fchat:7b").await.json()["id"], "org/chat:7b");
    assert_eq!(error_of(&tidegate.get("models.test", "/v1/models/x").await), (404, "model_not_found".into()));

    let (chunks, endless) = open_body();
    chunks.unbounded_send(vec![b' '; (1 << 20) + 1].into()).unwrap();
    for (content, status, code) in [
        (asking("<other>"), 404, "model_not_found"),
        (asking("gone"), 503, "backend_missing"),
        (body(r#"{"model": "embed", "model": "org/chat:7b"}"#), 400, "model_repeated"),
        (body(""), 400, "model_missing"),
        (body("model=embed"), 400, "bad_request"),
        (endless, 413, "body_too_large"),
    ] {
        assert_eq!(error_of(&tidegate.send(post(CHAT, content)).await), (status, code.into()));
    }
    assert_asleep(&tidegate, "chat");
    assert_asleep(&tidegate, "embed");
}

#[tokio::test]
async fn a_body_arrives_whole_at_its_model_however_it_is_sent_and_the_reply_streams() {
    let tidegate = start(&[], edge::app("embed").0).await;
    let text = json!({"input": "é".repeat(300_000), "model": "embed"}).to_string();
    let (chunks, chunked) = open_body();
    for chunk in text.as_bytes().chunks(70_000) {
        chunks.unbounded_send(chunk.to_vec().into()).unwrap();
    }
    drop(chunks);
    for reply in [
        tidegate.send(post(CHAT, chunked)).await,
        tidegate.send(post(CHAT, body(text.clone()))).await,
        tidegate.send_h2(post(CHAT, body(text.clone()))).await,
    ] {
        assert_eq!(
            (responder(&reply), &reply.json()["body_sha256"]),
            ("embed".into(), &json!(sha256(text.as_bytes())))
        );
    }
    assert_asleep(&tidegate, "chat");

    // curl writes the form, and waits for a 100 before it sends it.
    tidegate.write("speech.wav", "RIFF\r\n--\r\n".repeat(10_000));
    let mut curl = tokio::process::Command::new("curl");
    curl.args(["-sS", "--noproxy", "*", "-H", "Host: models.test", "-H", "Expect: 100-continue"]);
    curl.args(["--expect100-timeout", "600", "-F", "file=@speech.wav", "-F", "model=org/chat:7b"]);
    curl.arg(format!("http://{}/v1/audio/transcriptions", tidegate.address)).current_dir(tidegate.dir());
    let described: Value =
        serde_json::from_slice(&soon("curl", curl.output()).await.unwrap().stdout).unwrap();
    assert_eq!(described["env"]["NAME"], "chat");
    assert!(described["body_bytes"].as_u64() > Some(100_000));

    let events = open(tidegate.address, post("/events?count=2&every=3600000", asking("embed"))).await;
    let first = soon("the first event", events.unwrap().into_body().frame()).await.unwrap().unwrap();
    assert_eq!(first.into_data().unwrap(), "data: 0\n\n");
}

#[tokio::test]
async fn each_model_keeps_its_own_plugins_and_stops_alone() {
    let small = plugin("small", "body-limit", json!({"maxSize": 100}));
    let tidegate =
        start(&[users(USERS), staff(), small], with_plugins(edge::app("embed").0, "staff, small")).await;
    let refused = tidegate.send(post(CHAT, asking("embed"))).await;
    assert_eq!(error_of(&refused), (401, "unauthorized".into()));
    assert!(refused.header("www-authenticate").is_some());
    let as_staff =
        |content| tidegate.send(signed_in(request("POST", "models.test", CHAT)).body(content).unwrap());
    let (chunks, chunked) = open_body();
    chunks.unbounded_send(json!({"model": "embed", "input": "x".repeat(100)}).to_string().into()).unwrap();
    drop(chunks);
    assert_eq!(error_of(&as_staff(chunked).await), (413, "body_too_large".into()));
    assert_asleep(&tidegate, "embed");

    tidegate.command("stop chat --wait").await.unwrap();
    tidegate.wait_ingresses().await;
    assert_eq!(error_of(&tidegate.send(post(CHAT, asking("org/chat:7b"))).await), (503, "stopped".into()));
    assert_eq!(responder(&as_staff(asking("embed")).await), "embed");
}

#[tokio::test]
async fn a_route_with_no_back_end_or_a_models_own_service_can_carry_the_router() {
    let (gateway, address) = gateway("web");
    let on_host = |name: &str, rules| {
        let mut route = http_route(name, rules);
        route["spec"]["hostnames"] = json!([format!("{name}.test")]);
        route
    };
    let objects = [
        gateway,
        router(),
        on_host("filter", json!([{"filters": [extension_ref("models")]}])),
        with_plugins(on_host("annotated", json!([{}])), "models"),
        with_plugins(edge::app("chat").0, "models"),
        edge::app("embed").0,
    ];
    let tidegate = serve(setup(), &[&yaml(&objects)]).await;
    for (address, host) in [(address, "filter.test"), (address, "annotated.test"), (tidegate.address, "chat")]
    {
        wait_status(address, 200, || request("GET", host, "/v1/models")).await;
        for (model, service) in [("embed", "embed"), ("org/chat:7b", "chat")] {
            let response = open(address, request("POST", host, CHAT).body(asking(model)).unwrap()).await;
            assert_eq!(responder(&Reply::read(response.unwrap()).await), service, "{host}");
        }
    }
}
