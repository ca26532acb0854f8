//! Monitors and crawlers neither wake an app nor keep it awake.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::HTML;
use crate::harness::{Service, Setup, Tidegate, documents, eventually};

const NO_WAKE_PATHS: &str = "tidegate.dev/no-wake-paths";

#[tokio::test]
async fn polls_are_proxied_while_the_app_is_awake_and_do_not_keep_it_so() {
    let app = Service::new("app")
        .asleep()
        .scaling("window", "6s")
        .annotation(NO_WAKE_PATHS, "/healthz, /metrics/*");
    let tidegate = Tidegate::start(app).await.routed().await;
    assert_eq!(tidegate.get("app", "/metrics/all").await.verdict(), (200, "Asleep"));
    assert_eq!(tidegate.send_with_headers("app", "POST /healthz", &[]).await.verdict(), (503, "Asleep"));
    assert_eq!(tidegate.get("app", "/healthz/deep").await.verdict(), (200, ""));

    // Each poll is longer than the gateway's report interval, and the next follows at once. If polls counted as
    // load, every report would therefore show some, and the app would never sleep.
    let mut proxied = 0;
    eventually("the app to sleep", async || {
        let reply = tidegate.get("app", "/healthz?sleep=1200").await;
        assert_eq!(reply.status, 200);
        proxied += u32::from(reply.verdict().1.is_empty());
        (reply.verdict().1 == "Asleep").then_some(())
    })
    .await;
    assert!(proxied > 0);
    tidegate.wait_processes("app", 0).await;
}

#[tokio::test]
async fn a_broken_app_is_not_reported_as_healthy_between_attempts_to_start_it() {
    let app = Service::new("app").asleep().env("APP_EXIT_CODE", 3).annotation(NO_WAKE_PATHS, "/healthz");
    let tidegate = Tidegate::start(app).await.routed().await;
    assert_eq!(tidegate.get("app", "/").await.verdict(), (503, "StartFailed"));
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(8) {
        assert_eq!(tidegate.get("app", "/healthz").await.verdict(), (503, "StartFailed"));
        sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn with_default_patterns_only_the_app_that_a_person_opens_wakes() {
    let names: Vec<_> = (10..30).map(|number| format!("app-{number}")).collect();
    let mut apps: Vec<_> = names.iter().map(|name| Service::new(name).asleep()).collect();
    apps.push(Service::new("exempt").asleep().annotation("tidegate.dev/no-wake-user-agents", ""));
    let setup =
        Setup::new().settings("{no-wake-paths: [/robots.txt], no-wake-user-agents: [uptime*bot, Pingdom]}");
    let tidegate =
        setup.app(documents(&Vec::from_iter(apps.iter().map(|app| app as _)))).start().await.routed().await;
    let monitor = ("user-agent", "Mozilla/5.0+(compatible; UptimeRobot/2.0)");
    for name in &names {
        assert_eq!(
            tidegate.send_with_headers(name, "GET /", &[monitor, HTML]).await.verdict(),
            (200, "Asleep")
        );
        assert_eq!(tidegate.get(name, "/robots.txt").await.text(), "# The app is asleep.\n");
    }
    assert_eq!(
        tidegate.send_with_headers("app-17", "GET /", &[("user-agent", "Firefox"), HTML]).await.verdict(),
        (200, "")
    );
    assert_eq!(tidegate.send_with_headers("exempt", "GET /", &[monitor]).await.verdict(), (200, ""));
    assert_eq!(tidegate.processes("app-"), tidegate.processes("app-17"));
}

#[tokio::test]
async fn a_no_wake_request_obeys_container_concurrency_and_adds_no_instance() {
    let app = Service::new("app")
        .scaling("min-scale", 1)
        .spec("containerConcurrency", 1)
        .annotation(NO_WAKE_PATHS, "/poll");
    let tidegate = Tidegate::start(app).await.routed().await;
    let replies = join_all((0..8).map(|_| tidegate.get("app", "/poll?sleep=500"))).await;
    assert!(replies.iter().all(|reply| reply.json()["peak"] == 1));
    assert_eq!(tidegate.processes("app").len(), 1);
}
