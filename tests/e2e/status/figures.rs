//! The figures and reasons that `status` and `why` give while something is stopped, failing or changing.

use serde_json::{Value, json};

use crate::edge::{app, serve};
use crate::gateway::kit::StartGate;
use crate::harness::{Ingress, Service, Setup, Tidegate, body, documents, eventually, request};

fn total(requests: &Value) -> u64 {
    requests.as_array().unwrap().iter().map(|count| count.as_u64().unwrap()).sum()
}

fn shares(app: &Value) -> Value {
    let revisions = app["revisions"].as_array().unwrap().iter().filter(|revision| revision["percent"] != 0);
    revisions.map(|revision| (revision["name"].as_str().unwrap(), revision["percent"].clone())).collect()
}

#[tokio::test]
async fn the_requests_and_errors_of_a_stopped_or_failing_app_are_counted_once() {
    let broken = Service::new("broken").asleep().container("command", json!(["false"]));
    let tidegate = serve(Setup::new(), &[&app("shop"), &broken, &Ingress::to("shop.test", "shop")]).await;
    tidegate.command("stop shop --wait").await.unwrap();
    for _ in 0..3 {
        for (host, reason) in [("shop", "Stopped"), ("shop.test", "Stopped"), ("broken", "StartFailed")] {
            assert_eq!(tidegate.get(host, "/").await.verdict(), (503, reason));
        }
    }
    for (name, count) in [("shop", 6), ("broken", 3)] {
        tidegate.wait_app(name, |app| total(&app["requests"]) == count && app["errors"] == count).await;
    }
    tidegate.wait_output("why shop", &["In the last minute it had 6 requests, and 6 got a 5xx."]).await;
    tidegate.wait_output("status", &["REQ/MIN   5XX/MIN"]).await;
}

#[tokio::test]
async fn a_deploy_loses_no_request_from_the_figures_and_a_rolled_back_revision_says_so() {
    let tidegate = serve(Setup::new(), &[&Service::new("shop")]).await;
    tidegate.get("shop", "/").await;
    tidegate.edit(Service::new("shop").env("VERSION", 2)).await;
    tidegate
        .wait_app("shop", |app| {
            app["revisions"].as_array().unwrap().len() == 1 && shares(app) == json!({"shop-00002": 100})
        })
        .await;
    tidegate.get("shop", "/").await;
    tidegate.wait_app("shop", |app| total(&app["requests"]) == 2).await;

    tidegate.command("rollback shop").await.unwrap();
    let why = tidegate.wait_why("shop", "It was rolled back, so no request reaches it.").await;
    assert!(!why.split("shop-00002 is").nth(1).unwrap().contains("until the next request"), "{why}");

    let saved_by_newest = async || {
        let app = tidegate.wait_app("shop", |_| true).await;
        let newest = app["revisions"].as_array().unwrap().iter().find(|revision| revision["newest"] == true);
        newest.unwrap()["savedPodSeconds"].as_f64().unwrap()
    };
    assert_eq!(saved_by_newest().await, saved_by_newest().await, "it would have had no pod anyway");
}

#[tokio::test]
async fn the_split_that_is_shown_is_the_one_that_is_served() {
    let shop = |name| app("shop").revision_name(name).annotation("tidegate.dev/stop-revision", "shop-notice");
    let tidegate = serve(Setup::new(), &[&shop("shop-notice")]).await;
    let traffic =
        json!([{"revisionName": "shop-a", "percent": 60}, {"revisionName": "shop-b", "percent": 40}]);
    for next in [shop("shop-a"), shop("shop-b").traffic(traffic)] {
        tidegate.edit(next).await;
        tidegate.wait_ready("shop").await;
    }
    tidegate.wait_app("shop", |app| shares(app) == json!({"shop-a": 60, "shop-b": 40})).await;
    for (stopped, serving) in [("revision/shop-a", "shop-b"), ("shop", "shop-notice")] {
        tidegate.command(&format!("stop {stopped} --wait")).await.unwrap();
        tidegate.wait_app("shop", |app| shares(app) == json!({serving: 100})).await;
        assert_eq!(tidegate.get("shop", "/").await.json()["env"]["K_REVISION"], serving);
    }
}

#[tokio::test]
async fn a_closed_dependency_is_named_and_a_date_in_another_year_has_its_year() {
    let closed =
        app("db").annotation("tidegate.dev/closed-dates", format!("2020-01-01..{}-01-05", next_year()));
    let tidegate =
        Tidegate::start(documents(&[&app("web").annotation("tidegate.dev/wake-with", "db"), &closed])).await;
    let why = tidegate.wait_why("web", "It needs db, which is outside its opening hours").await;
    assert!(!why.contains("until the next request") && !why.contains("stopped"), "{why}");
    tidegate.wait_why("db", &format!("6 January {} at 00:00", next_year())).await;
}

fn next_year() -> i16 {
    jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).year() + 1
}

#[tokio::test]
async fn a_refused_edit_is_a_warning_until_it_is_mended() {
    let tidegate = serve(Setup::new(), &[&app("shop")]).await;
    let wait_warnings = async |test: fn(&Value) -> bool| {
        let warnings =
            async || Some(tidegate.admin("/overview.json").await.json()["warnings"].take()).filter(test);
        eventually("the warnings", warnings).await
    };
    tidegate.write("apps/app.yaml", app("shop").scaling("window", "banana"));
    let warning = wait_warnings(Value::is_array).await[0].to_string();
    assert!(warning.contains("app.yaml:") && warning.contains("banana"), "{warning}");
    tidegate.edit(app("shop")).await;
    wait_warnings(Value::is_null).await;
}

#[tokio::test]
async fn a_visitor_on_the_waiting_page_is_one_visit_and_no_error() {
    let start_gate = StartGate::new();
    let wiki = start_gate.service("wiki").scaling("max-scale", 1).scaling("window", "10m");
    let setup = Setup::new().settings("waiting-page-delay: 1500ms");
    let tidegate = serve(setup, &[&wiki.annotation("tidegate.dev/waiting-page", true)]).await;
    let visit = async || {
        let navigation =
            request("GET", "wiki", "/").header("sec-fetch-mode", "navigate").header("accept", "text/html");
        tidegate.send(navigation.body(body("")).unwrap()).await
    };
    for _ in 0..4 {
        assert_eq!(visit().await.verdict(), (503, "Starting"));
    }
    start_gate.let_one_through().await;
    tidegate.wait_app("wiki", |app| app["state"] == "Awake").await;
    assert_eq!(visit().await.status, 200);
    let wiki = tidegate.wait_app("wiki", |app| total(&app["requests"]) == 5).await;
    assert_eq!(wiki["errors"], 0);
    let why = tidegate.wait_why("wiki", "GET / from 127.0.0.1").await;
    assert!(why.contains(" came ") && !why.contains("monitor"), "{why}");
}
