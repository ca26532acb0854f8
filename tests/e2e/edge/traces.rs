//! Request ids, and traces as an OTLP collector receives them.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;

use super::*;
use crate::harness::request;

#[tokio::test]
async fn a_request_has_one_id_at_the_app_in_the_log_and_in_a_refusal() {
    let tidegate = serve(Setup::new().settings("logging.enable-request-log: true"), &[&app("app")]).await;
    let id_at_app = async |given: &str| {
        let reply = send(tidegate.address, request("GET", "app", "/").header("x-request-id", given)).await;
        reply.json()["headers"]["x-request-id"].as_str().unwrap().to_owned()
    };
    assert_eq!(id_at_app("order-7").await, "order-7");
    let generated = [id_at_app("not fit").await, id_at_app("").await];
    assert!(generated[0] != generated[1] && generated.iter().all(|id| id.len() == 32));
    tidegate.wait_log(&generated[0]).await;
    tidegate.wait_log(tidegate.get("nobody", "/").await.header("x-request-id").unwrap()).await;
}

#[tokio::test]
async fn the_hold_is_a_span_of_its_own_in_the_callers_trace() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let collector = Mock::new().await;
    let settings =
        format!("{{tracing-endpoint: 'http://{}/v1/traces', tracing-sampling-rate: 0}}", collector.address());
    let tidegate = serve(
        Setup::new().settings(settings),
        &[&app("app").env("APP_START_DELAY_MS", 300), &Service::new("other")],
    )
    .await;
    assert_eq!(tidegate.get("other", "/").await.json()["headers"]["traceparent"], Value::Null);
    let seen = send(
        tidegate.address,
        request("GET", "app", "/").header("traceparent", format!("00-{TRACE}-b7ad6b7169203331-01")),
    )
    .await
    .json();

    let (mut spans, mut wire) = (BTreeMap::new(), collector.accept().await);
    while spans.len() < 3 {
        let (head, body) = wire.message().await;
        assert!(head.starts_with("post /v1/traces") && head.contains("application/json"), "{head}");
        wire.answer("{}").await;
        let batch: Value = serde_json::from_str(&body).unwrap();
        let batch = batch["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
        spans.extend(batch.iter().map(|span| (span["name"].as_str().unwrap().to_owned(), span.clone())));
    }
    let [root, hold, forward] = ["GET", "hold", "forward"].map(|name| &spans[name]);
    assert!(spans.values().all(|span| span["traceId"] == TRACE));
    assert_eq!(root["parentSpanId"], "b7ad6b7169203331");
    assert_eq!([&hold["parentSpanId"], &forward["parentSpanId"]], [&root["spanId"]; 2]);
    assert_eq!(
        seen["headers"]["traceparent"],
        format!("00-{TRACE}-{}-01", forward["spanId"].as_str().unwrap())
    );
    let nanos = |time: &Value| time.as_str().unwrap().parse::<u64>().unwrap();
    assert!(nanos(&hold["endTimeUnixNano"]) - nanos(&hold["startTimeUnixNano"]) >= 300_000_000);
    assert_eq!(hold["endTimeUnixNano"], forward["startTimeUnixNano"]);
}

#[tokio::test]
async fn the_standard_variables_configure_traces_and_the_last_spans_are_sent_at_exit() {
    let collector = Mock::new().await;
    // With this delay, only the flush at exit can send anything.
    let setup = Setup::new().file("endpoint", format!("http://{}", collector.address())).shell(
        "export OTEL_EXPORTER_OTLP_ENDPOINT=$(cat endpoint) OTEL_EXPORTER_OTLP_HEADERS=x-team=blue \
         OTEL_SERVICE_NAME=edge OTEL_RESOURCE_ATTRIBUTES=zone=north OTEL_BSP_SCHEDULE_DELAY=3600000",
    );
    let mut tidegate = serve(setup, &[&app("app")]).await;
    assert_eq!(tidegate.get("app", "/last").await.status, 200);
    tidegate.signal(Signal::SIGTERM);

    let mut wire = collector.accept().await;
    let (head, body) = wire.message().await;
    wire.answer("{}").await;
    for expected in ["post /v1/traces ", "content-type: application/json", "x-team: blue"] {
        assert!(head.contains(expected), "{head}");
    }
    let batch: Value = serde_json::from_str(&body).unwrap();
    let resource = batch["resourceSpans"][0]["resource"]["attributes"].as_array().unwrap();
    for (key, text) in [("service.name", "edge"), ("zone", "north")] {
        assert!(resource.contains(&json!({"key": key, "value": {"stringValue": text}})), "{resource:?}");
    }
    assert!(body.contains(r#""/last""#), "{body}");
    assert!(tidegate.wait_exit().await.success());
}

#[tokio::test]
async fn the_variables_choose_protobuf_and_the_sampler_or_turn_traces_off() {
    for (script, is_traced) in [
        ("export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", true),
        ("export OTEL_TRACES_SAMPLER=always_off", false),
        ("export OTEL_SDK_DISABLED=true", false),
    ] {
        let collector = Mock::new().await;
        let settings = format!("tracing-endpoint: http://{}/v1/traces", collector.address());
        let tidegate = serve(Setup::new().settings(settings).shell(script), &[&app("app")]).await;
        let seen = tidegate.get("app", "/").await.json();
        assert_eq!(seen["headers"]["traceparent"].is_string(), is_traced, "{script}");
        if is_traced {
            let head = collector.accept().await.head().await;
            assert!(head.contains("content-type: application/x-protobuf"), "{head}");
        }
    }
}
