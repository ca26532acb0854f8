//! The state folder across restarts.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Service, Setup, Tidegate, documents, eventually};

const STATE: &str = ".tidegate/state.json";

#[tokio::test]
async fn revisions_and_their_split_survive_any_restart() {
    let mut tidegate = Tidegate::start(Service::new("shop").env("VERSION", 1)).await;
    tidegate.wait_ready("shop").await;
    let traffic =
        json!([{"latestRevision": true, "percent": 100}, {"revisionName": "shop-00001", "tag": "old"}]);
    tidegate.edit(Service::new("shop").env("VERSION", 2).traffic(traffic)).await;
    tidegate.wait_ready("shop").await;
    let uids = |tidegate: &Tidegate| -> Vec<_> {
        tidegate.objects("Revision").iter().map(|revision| revision["metadata"]["uid"].clone()).collect()
    };
    let before = uids(&tidegate);

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        tidegate.stop(signal).await;
        tidegate.start_again().await;
        assert_eq!(tidegate.get("old-shop", "/").await.json()["env"]["VERSION"], "1");
        assert_eq!(tidegate.get("shop", "/").await.json()["env"]["K_REVISION"], "shop-00002");
        tidegate
            .wait_log(&format!("is ready at http://shop.default.localhost:{}", tidegate.address.port()))
            .await;
        assert_eq!(uids(&tidegate), before);
    }
}

#[tokio::test]
async fn a_restart_that_changes_nothing_writes_nothing() {
    let mut tidegate = Tidegate::start(Service::new("shop").asleep()).await;
    tidegate.wait_ready("shop").await;
    tidegate.stop(Signal::SIGTERM).await;
    let written = |tidegate: &Tidegate| fs::metadata(tidegate.path(STATE)).unwrap().modified().unwrap();
    let before = written(&tidegate);
    tidegate.start_again().await;
    tidegate.stop(Signal::SIGTERM).await;
    assert_eq!(written(&tidegate), before);
}

#[tokio::test]
async fn files_that_are_broken_at_start_up_leave_the_last_good_state_serving() {
    let env_from = json!([{"configMapRef": {"name": "look"}}, {"secretRef": {"name": "key"}}]);
    let config_map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: look}\ndata: {COLOUR: red}";
    let mut tidegate = Setup::new()
        .app(documents(&[&Service::new("shop").container("envFrom", env_from), &config_map]))
        .file("apps/key.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: key}\nstringData: {TOKEN: t}")
        .settings("domain: one.test")
        .start()
        .await;
    tidegate.wait_ready("shop").await;
    for broken in ["apps/app.yaml", "settings.yaml"] {
        tidegate.stop(Signal::SIGTERM).await;
        tidegate.write(broken, "a: [");
        tidegate.start_again().await;
        tidegate.wait_log("their last good state serves").await;
        let seen = tidegate.get("shop.default.one.test", "/").await.json();
        assert_eq!([&seen["env"]["COLOUR"], &seen["env"]["TOKEN"]], ["red", "t"]);
    }
}

#[tokio::test]
async fn broken_files_with_no_good_state_end_the_run() {
    let mut tidegate = Setup::new().app(Service::new("shop").scaling("min-scale", "many")).spawn();
    assert_eq!(tidegate.wait_exit().await.code(), Some(1));
    assert!(tidegate.logs().contains("apps/app.yaml:") && tidegate.logs().contains("min-scale"));
}

#[tokio::test]
async fn a_second_tidegate_cannot_share_the_folder() {
    let first = Tidegate::start(Service::new("shop").asleep()).await;
    let folder = first.path(".tidegate");
    let mut second = Setup::new().args(&["--state-dir", folder.to_str().unwrap()]).spawn();
    assert_eq!(second.wait_exit().await.code(), Some(1));
    assert!(second.logs().contains("another Tidegate is using"));
    assert_eq!(first.names("Service"), ["shop"]);
}

#[tokio::test]
async fn a_newer_or_damaged_state_is_refused_and_left_alone() {
    for (state, expected_error) in [
        (r#"{"format": 2}"#, "from a newer Tidegate"),
        (r#"{"format": 1, "objects": [{"#, "is damaged"),
        (r#"{"format": 1, "paths": [], "folders": {}, "configMaps": {}, "objects": [7]}"#, "is damaged"),
        ("", "is damaged"),
    ] {
        let mut tidegate = Setup::new().app(Service::new("shop")).file(STATE, state).spawn();
        assert_eq!(tidegate.wait_exit().await.code(), Some(1));
        assert!(tidegate.logs().contains(expected_error), "{state}");
        assert_eq!(fs::read_to_string(tidegate.path(STATE)).unwrap(), state);
    }
}

#[tokio::test]
async fn serving_goes_on_while_the_state_cannot_be_saved() {
    let tidegate = Tidegate::start(Service::new("shop").asleep()).await;
    tidegate.wait_ready("shop").await;
    // The state is first written to `.draft`, so a folder of that name makes every save fail.
    eventually("a pause in writing", async || fs::create_dir(tidegate.path(".tidegate/.draft")).ok()).await;
    assert_eq!(tidegate.get("shop", "/").await.status, 200);
    tidegate.wait_log("the state is not being saved").await;
    fs::remove_dir(tidegate.path(".tidegate/.draft")).unwrap();
    tidegate
        .wait_object("Revision", "shop-00001", |revision| revision["status"]["actualReplicas"] == 1)
        .await;
}

/// Every later release must pass this with the fixture unchanged.
#[tokio::test]
async fn a_folder_of_format_1_opens_with_its_revisions() {
    let tidegate = Setup::new()
        .app(include_str!("fixtures/format-1/app.yaml"))
        .file(STATE, include_str!("fixtures/format-1/state.json"))
        .start()
        .await;
    assert_eq!(tidegate.get("first-hello", "/").await.text(), "Hello first!\n");
    assert_eq!(tidegate.get("hello", "/").await.text(), "Hello second!\n");
    assert_eq!(tidegate.names("Revision"), ["hello-00001", "hello-00002"]);
}

#[tokio::test]
async fn a_wake_among_hundreds_of_services_is_journaled_and_survives_a_crash() {
    const JOURNAL: &str = ".tidegate/status.jsonl";
    let services: Vec<_> = (0..260).map(|n| Service::new(&format!("app-{n}")).asleep().to_string()).collect();
    let mut tidegate = Tidegate::start(services.join("\n---\n")).await;
    let are_ready =
        async || (tidegate.logs().matches(" is ready at ").count() == services.len()).then_some(());
    eventually("every Service to be ready", are_ready).await;
    // A clean exit leaves everything in the one file.
    tidegate.stop(Signal::SIGTERM).await;
    assert!(!tidegate.path(JOURNAL).exists());
    tidegate.start_again().await;
    let before = fs::read(tidegate.path(STATE)).unwrap();

    assert_eq!(tidegate.get("app-7", "/").await.status, 200);
    let journal = || fs::read_to_string(tidegate.path(JOURNAL)).unwrap_or_default();
    let is_verified = async || journal().contains(r#""tidegate.dev/verified":"true""#).then_some(());
    eventually("the Revision's status in the journal", is_verified).await;
    assert!(fs::read(tidegate.path(STATE)).unwrap() == before, "the whole state was written again");

    let cut_short = journal() + r#"{"apiVersion": "serv"#;
    tidegate.stop(Signal::SIGKILL).await;
    fs::write(tidegate.path(JOURNAL), cut_short).unwrap();
    tidegate.start_again().await;
    let verified = |name| {
        tidegate.object("Revision", name).unwrap()["status"]["annotations"]["tidegate.dev/verified"].clone()
    };
    assert_eq!([verified("app-7-00001"), verified("app-8-00001")], ["true", "false"]);
}
