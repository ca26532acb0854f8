//! Stops, pages, schedules and monitors, with two gateways and the user's own kubeconfig.

use serde_json::{Value, json};

use crate::harness::{Namespace, Reply, body, condition, eventually, request, service, tidegate};

fn annotated(name: &str, annotations: Value) -> Value {
    let mut service = service(name);
    service["metadata"]["annotations"] = annotations;
    service
}

/// Each request takes a new connection, so a run of equal answers has come from every gateway.
async fn wait_answer(space: &Namespace, path: &str, is_wanted: impl Fn(&Reply) -> bool) {
    let mut run = 0;
    eventually("the answer from every gateway", async || {
        run = if is_wanted(&space.get("shop", path).await) { run + 1 } else { 0 };
        (run == 12).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_command_stops_and_resumes_and_kubectl_shows_it() {
    let space = Namespace::new("stop").await;
    let mut shop = service("shop");
    shop["metadata"]["labels"] = json!({"team": "red"});
    shop["spec"]["template"]["metadata"]["annotations"] = json!({"autoscaling.knative.dev/min-scale": "1"});
    space.apply(&shop).await;
    space.wait_ready("ksvc/shop").await;
    let run = async |line: &str| tidegate(&format!("{line} -n {}", space.name)).await;

    assert!(run("stop shop --context absent").await.refusal().contains("absent"));
    assert!(run("stop -l team=red --wait").await.text().ends_with("/shop is stopped\n"));
    for kind in ["ksvc", "revision"] {
        let table = space.kubectl(&format!("get {kind}")).await.text();
        let (head, row) = table.split_once('\n').unwrap();
        assert_eq!(row[head.find("STOPPED").unwrap()..].trim(), "True", "{table}");
    }
    wait_answer(&space, "/", |reply| reply.header("tidegate-reason") == Some("Stopped")).await;
    assert_eq!(space.object("deployment/shop-00001-deployment").await["spec"]["replicas"], 0);

    assert!(run("resume shop --wait").await.text().ends_with("/shop is ready\n"));
    wait_answer(&space, "/", |reply| reply.status == 200).await;
}

#[tokio::test]
async fn every_gateway_follows_the_page_of_a_closed_app_and_a_missing_one_is_an_event() {
    let space = Namespace::new("page").await;
    let today = jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).date();
    let dates =
        format!("{}..{} Europe/Berlin", today.yesterday().unwrap(), today + jiff::Span::new().days(2));
    space
        .apply(annotated(
            "shop",
            json!({"tidegate.dev/closed-dates": dates, "tidegate.dev/stop-page": "off"}),
        ))
        .await;
    assert_eq!(space.wait_condition("ksvc/shop", "PagesReady", "False").await["reason"], "PageMissing");
    eventually("the Event", async || {
        let events = space.kubectl("get events --field-selector reason=PageMissing").await.text();
        events.contains("/off does not exist").then_some(())
    })
    .await;

    let page = json!({"page.txt": "Back on {{reopens}}"});
    space
        .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "off"}, "data": page}))
        .await;
    wait_answer(&space, "/", |reply| {
        reply.text().starts_with("Back on") && reply.text().ends_with("Berlin)")
    })
    .await;
    space.wait_for("ksvc/shop", |it| condition(it, "PagesReady").is_null()).await;

    space.kubectl("delete configmap off").await.text();
    wait_answer(&space, "/", |reply| reply.text().starts_with("shop is closed.")).await;
}

#[tokio::test]
async fn a_monitor_wakes_nothing_and_gets_a_slot_at_every_gateway_once_a_browser_has() {
    let space = Namespace::new("monitor").await;
    let mut shop = annotated(
        "shop",
        json!({"tidegate.dev/no-wake-paths": "/healthz", "tidegate.dev/waiting-page": "true"}),
    );
    let template = &mut shop["spec"]["template"];
    template["metadata"]["annotations"] = json!({"autoscaling.knative.dev/initial-scale": "0"});
    template["spec"]["containerConcurrency"] = 1.into();
    template["spec"]["containers"][0]["env"] = json!([{"name": "APP_START_DELAY_MS", "value": "3000"}]);
    space.apply(&shop).await;
    space.wait_ready("ksvc/shop").await;
    wait_answer(&space, "/healthz", |reply| reply.header("tidegate-reason") == Some("Asleep")).await;
    assert_eq!(space.object("deployment/shop-00001-deployment").await["spec"]["replicas"], 0);

    let visit = request("GET", &space.host("shop"), "/").header("accept", "text/html");
    let page = space.send(visit.header("sec-fetch-mode", "navigate").body(body("")).unwrap()).await;
    assert_eq!(page.header("tidegate-reason"), Some("Starting"));
    wait_answer(&space, "/healthz", |reply| reply.status == 200 && reply.header("tidegate-reason").is_none())
        .await;
}
