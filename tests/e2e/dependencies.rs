//! `tidegate.dev/wake-with`: a request for a Service also wakes the Services that it depends on.

use serde_json::json;

use crate::harness::{Service, Setup, Tidegate, condition, documents, eventually, testapp};

const WAKE_WITH: &str = "tidegate.dev/wake-with";

/// A sleeping app whose start blocks until the file `go` exists.
fn app(name: &str) -> Service {
    let command = json!(["sh", "-c", r#"until [ -e go ]; do sleep 0.05; done; exec "$0""#, testapp()]);
    Service::new(name).container("command", command).asleep().scaling("window", "6s")
}

/// `shop` and `blog` depend on `api`, which depends on `db`.
fn apps_with(db: &Service) -> String {
    let depending_on = |name, dependency| app(name).annotation(WAKE_WITH, dependency);
    documents(&[&depending_on("shop", "api"), &depending_on("blog", "api"), &depending_on("api", "db"), db])
}

#[tokio::test]
async fn one_request_starts_a_whole_chain_at_once_and_shared_dependencies_sleep_last() {
    let tidegate = Tidegate::start(apps_with(&app("db"))).await.routed().await;
    let first = tokio::spawn(tidegate.get("shop", "/"));
    for name in ["shop", "api", "db"] {
        tidegate.wait_log(&format!("{name}-00001 wakes")).await;
    }
    assert!(tidegate.processes("blog").is_empty());
    tidegate.write("apps/go", "");
    assert_eq!(first.await.unwrap().status, 200);

    eventually("the shop to sleep beside a busy blog", async || {
        assert_eq!(tidegate.get("blog", "/").await.status, 200);
        tidegate.processes("shop").is_empty().then_some(())
    })
    .await;
    tidegate.wait_log("db-00001 goes to sleep").await;
    let log = tidegate.logs();
    let asleep = log.lines().filter_map(|line| line.strip_suffix("-00001 goes to sleep")?.rsplit(' ').next());
    assert_eq!(Vec::from_iter(asleep), ["shop", "blog", "api", "db"]);
}

#[tokio::test]
async fn a_stopped_dependency_is_named_in_the_error() {
    let stopped = app("db").annotation("serving.knative.dev/stopped", true);
    let tidegate = Setup::new().app(apps_with(&stopped)).file("apps/go", "").start().await;
    tidegate.wait_ready("shop").await;
    let reports_the_stop = |shop: &_| condition(shop, "DependenciesReady")["reason"] == "DependencyStopped";
    let shop = tidegate.wait_object("Service", "shop", reports_the_stop).await;
    assert_eq!(condition(&shop, "DependenciesReady")["status"], "True");
    assert!(tidegate.command("why shop").await.unwrap().contains("It needs \"db\", which is stopped"));
    let refusal = tidegate.get("shop", "/").await;
    assert_eq!(refusal.verdict(), (503, "DependencyStopped"));
    assert!(refusal.text().contains("needs db, which is stopped"), "{}", refusal.text());
    assert!(tidegate.processes("shop").is_empty());

    tidegate.edit(apps_with(&app("db"))).await;
    eventually("the shop", async || (tidegate.get("shop", "/").await.status == 200).then_some(())).await;
}

#[tokio::test]
async fn a_missing_dependency_is_logged_and_an_edit_that_makes_a_cycle_is_refused() {
    let shop = app("shop").annotation(WAKE_WITH, "api");
    let tidegate = Setup::new().app(&shop).file("apps/go", "").start().await;
    assert!(tidegate.wait_log("There is no Service \"api\"").await.contains("WARN"));
    tidegate.write("apps/app.yaml", documents(&[&shop, &app("api").annotation(WAKE_WITH, "shop")]));
    tidegate.wait_log("shop -> api -> shop").await;
    tidegate.wait_ready("shop").await;
    assert_eq!(tidegate.get("shop", "/").await.status, 200);
    assert_eq!(tidegate.names("Service"), ["shop"]);
}

#[tokio::test]
async fn the_dependencies_example_wakes_its_api_with_its_store() {
    let tidegate =
        Tidegate::start(include_str!("../../conf/examples/dependencies.yaml")).await.routed().await;
    assert_eq!(tidegate.get("store", "/").await.text(), "Hello store!\n");
    tidegate.wait_log("api-00001 wakes").await;
}
