//! Revisions, splits, tags and stops, as a user drives them by editing a file.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Reply, Service, Setup, Tidegate, body, condition, eventually, request};

fn revision_of(reply: &Reply) -> String {
    reply.json()["env"]["K_REVISION"].as_str().unwrap().to_owned()
}

async fn count_by_revision(tidegate: &Tidegate, requests: usize) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::new();
    for _ in 0..requests {
        *counts.entry(revision_of(&tidegate.get("app", "/").await)).or_default() += 1;
    }
    counts.into_iter().collect()
}

fn canary(percent: u8) -> Value {
    json!([
        {"revisionName": "app-00001", "percent": 100 - percent, "tag": "stable"},
        {"latestRevision": true, "percent": percent, "tag": "canary"},
    ])
}

/// Runs two Revisions of `service`, and returns the document that has made the second.
async fn two_revisions(service: Service, percent: u8) -> (Tidegate, Service) {
    let tidegate = Tidegate::start(service.clone()).await;
    tidegate.wait_ready("app").await;
    let second = service.env("VERSION", 2).traffic(canary(percent));
    tidegate.edit(second.clone()).await;
    tidegate.wait_ready("app").await;
    (tidegate, second)
}

#[tokio::test]
async fn a_split_is_exact_and_follows_edits() {
    let (tidegate, service) = two_revisions(Service::new("app").asleep(), 10).await;
    assert_eq!(count_by_revision(&tidegate, 100).await, [("app-00001".into(), 90), ("app-00002".into(), 10)]);

    tidegate.edit(service.traffic(canary(75))).await;
    let ready = tidegate.wait_ready("app").await;
    assert_eq!(count_by_revision(&tidegate, 100).await, [("app-00001".into(), 25), ("app-00002".into(), 75)]);
    assert_eq!(ready["status"]["traffic"][1]["url"], "http://canary-app.default.localhost");
    assert_eq!(tidegate.names("Revision"), ["app-00001", "app-00002"]);
}

#[tokio::test]
async fn a_tag_is_reached_by_host_or_header_and_wakes_only_its_revision() {
    let (tidegate, _) = two_revisions(Service::new("app").asleep(), 0).await;
    let with_tag = async |tag| {
        let tagged = request("GET", "app", "/").header("Knative-Serving-Tag", tag);
        revision_of(&tidegate.send(tagged.body(body("")).unwrap()).await)
    };
    assert_eq!(revision_of(&tidegate.get("canary-app", "/").await), "app-00002");
    assert_eq!(with_tag("canary").await, "app-00002");
    assert!(tidegate.processes("app-00001").is_empty());
    assert_eq!(with_tag("unknown").await, "app-00001");
}

#[tokio::test]
async fn a_revision_that_crashes_gets_no_traffic_and_says_why() {
    let tidegate = Tidegate::start(Service::new("app")).await;
    tidegate.wait_ready("app").await;
    tidegate.edit(Service::new("app").env("APP_EXIT_CODE", 7)).await;

    let failed = tidegate.wait_condition("Service", "app", "Ready", "False").await;
    assert_eq!(failed["reason"], "RevisionFailed");
    let cause = tidegate.wait_condition("Revision", "app-00002", "ContainerHealthy", "False").await;
    assert_eq!(cause["reason"], "ExitCode7");
    assert_eq!(revision_of(&tidegate.get("app", "/").await), "app-00001");
}

#[tokio::test]
async fn a_stop_drains_running_requests_answers_the_rest_and_resumes_the_same_split() {
    let service =
        Service::new("app").scaling("min-scale", 1).scaling("max-scale", 1).spec("containerConcurrency", 1);
    let (tidegate, service) = two_revisions(service, 10).await;
    let gauge_reaches_1 = async |name| {
        eventually(name, async || (tidegate.metric(name, &[]).await == 1.0).then_some(())).await;
    };
    let running = tokio::spawn(tidegate.get("stable-app", "/?sleep=5000"));
    gauge_reaches_1("tidegate_running_requests").await;
    let held = tokio::spawn(tidegate.get("stable-app", "/"));
    gauge_reaches_1("tidegate_held_requests").await;

    tidegate.edit(service.clone().annotation("serving.knative.dev/stopped", "true")).await;
    assert_eq!(held.await.unwrap().header("tidegate-reason"), Some("Stopped"));
    assert_eq!(running.await.unwrap().status, 200);
    tidegate.wait_processes("app", 0).await;
    for reply in join_all(["app", "stable-app", "canary-app"].map(|host| tidegate.get(host, "/"))).await {
        assert_eq!(reply.status, 503);
    }
    let stopped = tidegate
        .wait_object("Revision", "app-00001", |revision| condition(revision, "Stopped")["status"] == "True");
    assert_eq!(stopped.await["status"]["desiredReplicas"], 0);
    assert!(tidegate.processes("app").is_empty());

    tidegate.edit(service).await;
    tidegate.wait_processes("app", 2).await;
    assert_eq!(count_by_revision(&tidegate, 100).await, [("app-00001".into(), 90), ("app-00002".into(), 10)]);
}

#[tokio::test]
async fn unused_revisions_are_collected_unless_they_are_protected() {
    let service = Service::new("app").asleep();
    let protected = service.clone().template_annotation("serving.knative.dev/no-gc", "true");
    let settings = "min-non-active-revisions: 0\nmax-non-active-revisions: 1";
    let tidegate = Setup::new().app(protected).settings(settings).start().await;
    tidegate.wait_ready("app").await;
    for version in 2..=4 {
        tidegate.edit(service.clone().env("VERSION", version)).await;
        tidegate.wait_ready("app").await;
    }
    let kept = ["app-00001", "app-00003", "app-00004"];
    eventually("a collection", async || (tidegate.names("Revision") == kept).then_some(())).await;
}
