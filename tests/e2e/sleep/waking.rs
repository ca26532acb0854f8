//! `tidegate.dev/wake-after`, and `tidegate wake`.

use serde_json::json;

use super::sleepy;
use crate::harness::{Setup, Tidegate, documents, testapp};

const WAKE_AFTER: &str = "tidegate.dev/wake-after";

#[tokio::test]
async fn an_app_starts_once_its_database_is_ready_and_its_caller_is_held() {
    let script = |script| json!(["sh", "-c", script, testapp()]);
    let db = sleepy("db").container("command", script(r#"until [ -e go ]; do sleep 0.05; done; exec "$0""#));
    // Like many real apps, it exits if it is started before its database.
    let shop =
        sleepy("shop").annotation(WAKE_AFTER, "db").container("command", script(r#"[ -e go ] && exec "$0""#));
    let tidegate = Tidegate::start(documents(&[&shop, &db])).await.routed().await;
    let visitor = tokio::spawn(tidegate.get("shop", "/"));
    tidegate.wait_why("shop", "It waits for its dependency db to be ready, and holds 1 request").await;
    tidegate.wait_why("db", "woken").await;
    tidegate.write("apps/go", "");
    assert_eq!(visitor.await.unwrap().status, 200);
    assert!(!tidegate.logs().contains("cannot start"));
    tidegate.wait_log("db-00001 goes to sleep").await;
    tidegate.wait_processes("shop", 0).await;
}

#[tokio::test]
async fn a_cycle_through_both_annotations_is_refused() {
    let (shop, db) = (
        sleepy("shop").annotation(WAKE_AFTER, "db"),
        sleepy("db").annotation("tidegate.dev/wake-with", "shop"),
    );
    let mut tidegate = Setup::new().app(documents(&[&shop, &db])).spawn();
    assert!(!tidegate.wait_exit().await.success());
    let log = tidegate.logs();
    assert!(log.contains("wake-after]") && log.contains("shop -> db -> shop"), "{log}");
}

#[tokio::test]
async fn the_wake_command_returns_with_the_app_awake_and_keeps_it_so() {
    let broken = sleepy("broken").env("APP_EXIT_CODE", 3);
    let apps = documents(&[&sleepy("app"), &sleepy("clock"), &broken]);
    let tidegate = Tidegate::start(apps).await.routed().await;
    assert!(tidegate.command("wake app --for 1h").await.unwrap().ends_with("Service default/app is awake\n"));
    let pids = tidegate.processes("app");
    assert_eq!(pids.len(), 1);
    // An app with the same idle timeout, which is woken later, shows that this one would have slept by now.
    tidegate.command("wake clock --for 2s").await.unwrap();
    tidegate.wait_processes("clock", 0).await;
    assert_eq!(tidegate.processes("app"), pids);
    tidegate.wait_why("app", "`tidegate wake` keeps it awake for another 59m").await;
    tidegate.command("wake app --for 0s").await.unwrap();
    tidegate.wait_processes("app", 0).await;

    tidegate.command("stop clock --wait").await.unwrap();
    for (command, error) in [
        ("wake broken", "exiting with code 3"),
        ("wake clock", "`tidegate resume`"),
        ("wake ap", "did you mean \"app\"?"),
        ("wake revision/app-00001", "name its Service"),
        ("wake app --for soon", "expected a duration"),
    ] {
        let refusal = tidegate.command(command).await.unwrap_err();
        assert!(refusal.contains(error), "{command}: {refusal}");
    }
}
