//! `tidegate.dev/busy-path`.

use super::{secret, sleepy};
use crate::harness::{Service, Tidegate, documents};

fn checked() -> Service {
    sleepy("app").template_annotation("tidegate.dev/busy-path", "/busy")
}

#[tokio::test]
async fn a_busy_process_stays_and_so_does_one_that_refuses_the_credential() {
    let app =
        checked().template_annotation("tidegate.dev/busy-secret", "app").env("APP_BUSY_TOKEN", "sesame");
    // No-wake paths let the test end the work without starting the idle timeout again.
    let app = app.annotation("tidegate.dev/no-wake-paths", "/busy/off");
    let tidegate = Tidegate::start(&app).await.routed().await;
    assert_eq!(tidegate.get("app", "/busy/on").await.status, 200);
    tidegate.wait_why("app", "Secret default/app does not exist").await;
    tidegate.edit(documents(&[&app, &secret("app", "wrong")])).await;
    tidegate.wait_why("app", "whether it is busy, so it may be: the app answered 403").await;

    tidegate.edit(documents(&[&app, &secret("app", "sesame\n")])).await;
    let why = tidegate.wait_why("app", "says at /busy that it is busy").await;
    assert!(why.contains("app is awake") && why.contains("busy-limit allows 24h"), "{why}");
    assert!(!why.contains("sesame") && !tidegate.logs().contains("sesame"));
    assert_eq!(tidegate.get("app", "/busy/off").await.verdict(), (200, ""));
    tidegate.wait_processes("app", 0).await;
}

#[tokio::test]
async fn a_pattern_that_always_matches_keeps_it_only_up_to_the_limit() {
    let app = sleepy("app")
        .template_annotation("tidegate.dev/busy-path", "/stats")
        .template_annotation("tidegate.dev/busy-pattern", r#""served":\s*[1-9]"#)
        .template_annotation("tidegate.dev/busy-limit", "4s");
    let tidegate = Tidegate::start(app.h2c()).await.routed().await;
    assert_eq!(tidegate.get("app", "/").await.status, 200);
    assert!(tidegate.wait_log("has not said that it is idle in 4s").await.contains("WARN"));
    tidegate.wait_processes("app", 0).await;
}

#[tokio::test]
async fn closing_time_waits_for_the_work_and_a_stop_does_not() {
    let tidegate = Tidegate::start(checked()).await.routed().await;
    assert_eq!(tidegate.get("app", "/busy/on").await.status, 200);
    tidegate.edit(checked().annotation("tidegate.dev/closed-dates", "2020-01-01..2099-12-31")).await;
    assert!(tidegate.wait_why("app", "that it is busy").await.contains("app is closed"));
    assert_eq!(tidegate.processes("app").len(), 1);
    tidegate.command("stop app --wait").await.unwrap();
    tidegate.wait_processes("app", 0).await;
}
