//! Stops, pages, schedules and monitors, with two gateways and the user's own kubeconfig.

use serde_json::{Value, json};

use crate::harness::{Namespace, Reply, body, condition, eventually, request, service, tidegate};

fn annotated(name: &str, annotations: Value) -> Value {
    let mut service = service(name);
    service["metadata"]["annotations"] = annotations;
    service
}

/// Waits for twelve wanted responses in a row. Each request opens a new connection, so that many all but
/// certainly include every gateway.
async fn wait_at_every_gateway(namespace: &Namespace, path: &str, is_wanted: impl Fn(&Reply) -> bool) {
    let mut in_a_row = 0;
    eventually("the answer from every gateway", async || {
        in_a_row = if is_wanted(&namespace.get("shop", path).await) { in_a_row + 1 } else { 0 };
        (in_a_row == 12).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_command_stops_and_resumes_and_kubectl_shows_it() {
    let namespace = Namespace::new("stop").await;
    let mut shop = service("shop");
    shop["metadata"]["labels"] = json!({"team": "red"});
    shop["spec"]["template"]["metadata"]["annotations"] = json!({"autoscaling.knative.dev/min-scale": "1"});
    namespace.apply(&shop).await;
    namespace.wait_ready("ksvc/shop").await;
    let run = async |line: &str| tidegate(&format!("{line} -n {}", namespace.name)).await;

    assert!(run("stop shop --context absent").await.expect_failure().contains("absent"));
    assert!(run("stop -l team=red --wait").await.text().ends_with("/shop is stopped\n"));
    for kind in ["ksvc", "revision"] {
        let table = namespace.kubectl(&format!("get {kind}")).await.text();
        let (head, row) = table.split_once('\n').unwrap();
        assert_eq!(row[head.find("STOPPED").unwrap()..].trim(), "True", "{table}");
    }
    wait_at_every_gateway(&namespace, "/", |reply| reply.header("tidegate-reason") == Some("Stopped")).await;
    assert_eq!(namespace.object("deployment/shop-00001-deployment").await["spec"]["replicas"], 0);

    assert!(run("resume shop --wait").await.text().ends_with("/shop is ready\n"));
    wait_at_every_gateway(&namespace, "/", |reply| reply.status == 200).await;
}

#[tokio::test]
async fn every_gateway_updates_the_page_of_a_closed_app_and_a_missing_one_is_an_event() {
    let namespace = Namespace::new("page").await;
    let today = jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).date();
    let dates =
        format!("{}..{} Europe/Berlin", today.yesterday().unwrap(), today + jiff::Span::new().days(2));
    namespace
        .apply(annotated(
            "shop",
            json!({"tidegate.dev/closed-dates": dates, "tidegate.dev/stop-page": "off"}),
        ))
        .await;
    assert_eq!(namespace.wait_condition("ksvc/shop", "PagesReady", "False").await["reason"], "PageMissing");
    eventually("the Event", async || {
        let events = namespace.kubectl("get events --field-selector reason=PageMissing").await.text();
        events.contains("/off does not exist").then_some(())
    })
    .await;

    let page = json!({"page.txt": "Back on {{reopens}}"});
    namespace
        .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "off"}, "data": page}))
        .await;
    wait_at_every_gateway(&namespace, "/", |reply| {
        reply.text().starts_with("Back on") && reply.text().ends_with("Berlin)")
    })
    .await;
    namespace.wait_for("ksvc/shop", |service| condition(service, "PagesReady").is_null()).await;

    namespace.kubectl("delete configmap off").await.assert_success();
    wait_at_every_gateway(&namespace, "/", |reply| reply.text().starts_with("shop is closed.")).await;
}

#[tokio::test]
async fn a_monitor_wakes_nothing_and_gets_a_slot_at_every_gateway_once_a_browser_has_woken_the_app() {
    let namespace = Namespace::new("monitor").await;
    let mut shop = annotated(
        "shop",
        json!({"tidegate.dev/no-wake-paths": "/healthz", "tidegate.dev/waiting-page": "true"}),
    );
    let template = &mut shop["spec"]["template"];
    template["metadata"]["annotations"] = json!({"autoscaling.knative.dev/initial-scale": "0"});
    template["spec"]["containerConcurrency"] = 1.into();
    template["spec"]["containers"][0]["env"] = json!([{"name": "APP_START_DELAY_MS", "value": "3000"}]);
    namespace.apply(&shop).await;
    namespace.wait_ready("ksvc/shop").await;
    wait_at_every_gateway(&namespace, "/healthz", |reply| reply.header("tidegate-reason") == Some("Asleep"))
        .await;
    assert_eq!(namespace.object("deployment/shop-00001-deployment").await["spec"]["replicas"], 0);

    let visit = request("GET", &namespace.host("shop"), "/").header("accept", "text/html");
    let page = namespace.send(visit.header("sec-fetch-mode", "navigate").body(body("")).unwrap()).await;
    assert_eq!(page.header("tidegate-reason"), Some("Starting"));
    wait_at_every_gateway(&namespace, "/healthz", |reply| {
        reply.status == 200 && reply.header("tidegate-reason").is_none()
    })
    .await;
}
