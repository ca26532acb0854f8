//! Request ids, and traces as a collector gets them.

use std::collections::BTreeMap;

use super::*;
use crate::harness::request;

#[tokio::test]
async fn a_request_has_one_id_at_the_app_in_the_log_and_in_a_refusal() {
    let tidegate = serve(Setup::new().settings("logging.enable-request-log: true"), &[&app("app")]).await;
    let id_of = async |given: &str| {
        let reply = send(tidegate.address, request("GET", "app", "/").header("x-request-id", given)).await;
        reply.json()["headers"]["x-request-id"].as_str().unwrap().to_owned()
    };
    assert_eq!(id_of("order-7").await, "order-7");
    let made = [id_of("not fit").await, id_of("").await];
    assert!(made[0] != made[1] && made.iter().all(|id| id.len() == 32));
    tidegate.wait_log(&made[0]).await;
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
    let [whole, hold, forward] = ["GET", "hold", "forward"].map(|name| &spans[name]);
    assert!(spans.values().all(|span| span["traceId"] == TRACE));
    assert_eq!(whole["parentSpanId"], "b7ad6b7169203331");
    assert_eq!([&hold["parentSpanId"], &forward["parentSpanId"]], [&whole["spanId"]; 2]);
    assert_eq!(
        seen["headers"]["traceparent"],
        format!("00-{TRACE}-{}-01", forward["spanId"].as_str().unwrap())
    );
    let nanos = |time: &Value| time.as_str().unwrap().parse::<u64>().unwrap();
    assert!(nanos(&hold["endTimeUnixNano"]) - nanos(&hold["startTimeUnixNano"]) >= 300_000_000);
    assert_eq!(hold["endTimeUnixNano"], forward["startTimeUnixNano"]);
}
