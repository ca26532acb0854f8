//! Instances follow the load: from zero, up, down, and back to zero.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::time::sleep;

use crate::harness::{Service, Tidegate, body, condition, documents, eventually, request};

fn replicas(revision: &Value, field: &str) -> i64 {
    revision["status"][field].as_i64().unwrap_or(-1)
}

#[tokio::test]
async fn an_app_wakes_for_a_request_and_sleeps_after_its_window() {
    let tidegate = Tidegate::start(Service::new("app").asleep().scaling("window", "6s")).await;
    tidegate.wait_ready("app").await;
    let unverified = tidegate.wait_condition("Revision", "app-00001", "Ready", "True").await;
    assert_eq!(unverified["reason"], "Unverified");
    assert!(tidegate.processes("app").is_empty());

    assert_eq!(tidegate.get("app", "/").await.status, 200);
    assert_eq!(tidegate.processes("app").len(), 1);

    tidegate.wait_processes("app", 0).await;
    let asleep = tidegate.wait_object("Revision", "app-00001", |revision| {
        condition(revision, "Active")["reason"] == "NoTraffic"
            && condition(revision, "Ready")["reason"].is_null()
    });
    assert_eq!(condition(&asleep.await, "Ready")["status"], "True");
    assert_eq!(tidegate.get("app", "/").await.status, 200);
}

#[tokio::test]
async fn a_request_right_after_the_start_is_held_for_the_first_revision() {
    let tidegate = Tidegate::start(Service::new("app").env("APP_START_DELAY_MS", 500)).await;
    assert_eq!(tidegate.get("app", "/").await.status, 200);
}

#[tokio::test]
async fn a_new_revisions_initial_instance_is_removed_unless_a_request_has_come() {
    // With a window of an hour, the autoscaler would not remove an idle instance during this test.
    let service = |name| Service::new(name).scaling("window", "1h");
    let used = service("used").env("APP_START_DELAY_MS", 500);
    let tidegate =
        Tidegate::start(documents(&[&used, &service("unused").env("APP_START_DELAY_MS", 2000)])).await;
    tidegate.wait_object("Route", "used", |route| route["status"]["url"].is_string()).await;
    let first = tidegate.get("used", "/").await.json();

    tidegate.wait_ready("unused").await;
    tidegate.wait_processes("unused", 0).await;
    assert_eq!(tidegate.get("used", "/").await.json()["pid"], first["pid"]);
}

#[tokio::test]
async fn the_initial_instance_is_removed_although_tidegate_was_suspended_while_it_started() {
    let app = Service::new("app").scaling("window", "1h").env("APP_START_DELAY_MS", 3000);
    let tidegate = Tidegate::start(documents(&[&app])).await;
    tidegate.wait_processes("app", 1).await;
    tidegate.signal(Signal::SIGSTOP);
    sleep(Duration::from_secs(4)).await;
    tidegate.signal(Signal::SIGCONT);
    tidegate.wait_ready("app").await;
    tidegate.wait_processes("app", 0).await;
}

#[tokio::test]
async fn no_request_is_lost_around_the_moment_of_scaling_to_zero() {
    // Each app's second request comes a little later than the last one's, so that together they
    // hit the decision to scale down, the drain and the exit.
    let names: Vec<String> = (0..24).map(|index| format!("app-{index}")).collect();
    let services: Vec<_> =
        names.iter().map(|name| Service::new(name).asleep().scaling("window", "6s")).collect();
    let tidegate =
        Tidegate::start(documents(&Vec::from_iter(services.iter().map(|service| service as _)))).await;
    join_all(names.iter().map(|name| tidegate.wait_ready(name))).await;

    let post =
        async |name| tidegate.send(request("POST", name, "/?sleep=50").body(body("once")).unwrap()).await;
    let visits = names.iter().zip(0..).map(async |(name, index)| {
        let first = post(name).await.json();
        sleep(Duration::from_millis(5500 + 150 * index)).await;
        let second = post(name).await;
        assert_eq!(second.status, 200, "{name}: {}", second.text());
        let second = second.json();
        assert_eq!(second["served"], if first["pid"] == second["pid"] { 2 } else { 1 });
    });
    join_all(visits).await;
}

#[tokio::test]
async fn one_long_request_starts_one_instance_unless_headroom_is_asked_for() {
    let service = |name| Service::new(name).asleep().spec("containerConcurrency", 1).scaling("max-scale", 4);
    let headroom = service("headroom").scaling("target-utilization-percentage", 70);
    let tidegate = Tidegate::start(documents(&[&service("plain"), &headroom])).await;
    tidegate.wait_ready("plain").await;
    tidegate.wait_ready("headroom").await;

    let (plain, headroom) =
        tokio::join!(tidegate.get("plain", "/?sleep=7000"), tidegate.get("headroom", "/?sleep=7000"));
    assert_eq!((plain.status.as_u16(), headroom.status.as_u16()), (200, 200));
    assert_eq!(tidegate.processes("plain").len(), 1);
    tidegate.wait_processes("headroom", 2).await;
}

#[tokio::test]
async fn a_burst_scales_up_to_the_maximum_and_the_busy_instance_outlives_the_idle_ones() {
    let service = Service::new("app").asleep().spec("containerConcurrency", 1);
    let tidegate = Tidegate::start(service.scaling("max-scale", 3).scaling("window", "6s")).await;
    tidegate.wait_ready("app").await;

    let burst = join_all((0..9).map(|_| tidegate.get("app", "/?sleep=700"))).await;
    let pids: BTreeSet<_> = burst.iter().map(|reply| reply.json()["pid"].as_i64()).collect();
    assert!((2..=3).contains(&pids.len()), "{pids:?}");
    tidegate.wait_processes("app", 3).await;

    let long = tokio::spawn(tidegate.get("app", "/?sleep=290000"));
    tidegate.wait_processes("app", 1).await;
    assert!(!long.is_finished());
    assert_eq!(tidegate.metric("tidegate_running_requests", &[]).await, 1.0);
}

#[tokio::test]
async fn min_scale_is_ready_before_traffic_and_moves_with_the_traffic() {
    let service = Service::new("app").scaling("min-scale", 2).scaling("window", "1h");
    let tidegate = Tidegate::start(service.clone()).await;
    tidegate.wait_ready("app").await;
    assert_eq!(tidegate.processes("app-00001").len(), 2);
    tidegate.wait_object("Revision", "app-00001", |revision| replicas(revision, "actualReplicas") == 2).await;

    tidegate.edit(service.env("VERSION", 2)).await;
    tidegate.wait_processes("app-00001", 0).await;
    assert_eq!(tidegate.processes("app-00002").len(), 2);
}

#[tokio::test]
async fn a_start_goes_on_after_its_caller_has_left() {
    let service = Service::new("app").asleep().env("APP_START_DELAY_MS", 1500);
    let tidegate = Tidegate::start(service.template_annotation("tidegate.dev/hold-timeout", "200ms")).await;
    tidegate.wait_ready("app").await;
    assert!(tidegate.get("app", "/").await.header("retry-after").is_some());

    let started = tidegate.wait_processes("app", 1).await;
    tidegate.wait_condition("Revision", "app-00001", "Active", "True").await;
    let served = eventually("an answer", async || {
        Some(tidegate.get("app", "/").await).filter(|reply| reply.status == 200)
    });
    assert_eq!(served.await.json()["pid"], started[0]);
}
