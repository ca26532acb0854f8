//! `tidegate run` reloads its files and settings when they change.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Service, Setup, Tidegate, documents, eventually};

fn version(name: &str, version: u32) -> Service {
    Service::new(name).env("VERSION", version)
}

async fn wait_version(tidegate: &Tidegate, name: &str, version: u32) -> Value {
    eventually(&format!("version {version} of {name}"), async || {
        let reply = tidegate.get(name, "/").await;
        (reply.status == 200)
            .then(|| reply.json())
            .filter(|seen| seen["env"]["VERSION"] == json!(version.to_string()))
    })
    .await
}

#[tokio::test]
async fn an_edit_makes_a_revision_however_it_is_saved() {
    let tidegate = Tidegate::start(version("shop", 1)).await;
    wait_version(&tidegate, "shop", 1).await;
    tidegate.write("apps/app.yaml", version("shop", 2));
    wait_version(&tidegate, "shop", 2).await;

    // Editors such as Vim save by writing another file and renaming it.
    tidegate.write("apps/.app.yaml.swp", version("shop", 3));
    fs::rename(tidegate.path("apps/app.yaml"), tidegate.path("apps/app.yaml~")).unwrap();
    fs::rename(tidegate.path("apps/.app.yaml.swp"), tidegate.path("apps/app.yaml")).unwrap();
    assert_eq!(wait_version(&tidegate, "shop", 3).await["env"]["K_REVISION"], "shop-00003");

    tidegate.edit(format!("# only a comment\n{}", version("shop", 3))).await;
    tidegate.wait_log("no object changed").await;
    tidegate.wait_processes("shop", 1).await;
}

#[tokio::test]
async fn a_broken_edit_is_reported_with_its_line_and_changes_nothing_until_it_is_fixed() {
    let tidegate = Tidegate::start(documents(&[&version("a", 1), &version("b", 1)])).await;
    wait_version(&tidegate, "a", 1).await;
    let text = documents(&[&version("a", 2), &version("b", 1).container("comand", json!(["x"]))]);
    let line = text.lines().position(|line| line.contains("comand")).unwrap() + 1;
    tidegate.write("apps/app.yaml", text);
    let error = tidegate.wait_log("containers[0].comand").await;
    assert!(error.starts_with(&format!("apps/app.yaml:{line}:")), "{error}");
    tidegate.wait_log("did you mean \"command\"").await;
    assert_eq!(tidegate.get("a", "/").await.json()["env"]["VERSION"], "1");

    tidegate.edit(documents(&[&version("a", 3), &version("b", 1)])).await;
    assert_eq!(wait_version(&tidegate, "a", 3).await["env"]["K_REVISION"], "a-00002");
}

#[tokio::test]
async fn a_half_written_file_deletes_nothing() {
    let whole = version("shop", 1).to_string();
    let tidegate = Tidegate::start(&whole).await;
    let uid = tidegate.wait_ready("shop").await["metadata"]["uid"].take();
    for (earlier_refusals, part) in ["", &whole[..whole.len() / 2]].into_iter().enumerate() {
        tidegate.write("apps/app.yaml", part);
        eventually("a refusal", async || {
            (tidegate.logs().matches("the edit is refused").count() > earlier_refusals).then_some(())
        })
        .await;
        assert_eq!(tidegate.get("shop", "/").await.status, 200);
    }
    tidegate.edit(&whole).await;
    assert_eq!(tidegate.wait_ready("shop").await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn a_named_template_cannot_change_but_its_traffic_can() {
    let named = |number| version("shop", number).revision_name("shop-one");
    let tidegate = Tidegate::start(named(1)).await;
    tidegate.wait_ready("shop").await;
    tidegate.write("apps/app.yaml", named(2));
    tidegate.wait_log("error: spec.template.metadata.name").await;

    tidegate
        .edit(named(1).traffic(json!([{"revisionName": "shop-one", "percent": 100, "tag": "old"}])))
        .await;
    wait_version(&tidegate, "old-shop", 1).await;
    assert_eq!(tidegate.names("Revision"), ["shop-one"]);
}

#[tokio::test]
async fn a_removed_service_finishes_its_requests_and_is_deleted_with_all_it_owns() {
    let tidegate = Tidegate::start(version("stays", 1)).await;
    tidegate.write("apps/more.yaml", version("goes", 1));
    wait_version(&tidegate, "goes", 1).await;
    let running = tokio::spawn(tidegate.get("goes", "/?sleep=3000"));
    let in_flight = async || tidegate.get("goes", "/stats").await.json()["in_flight"] == 1;
    eventually("a running request", async || in_flight().await.then_some(())).await;

    fs::remove_file(tidegate.path("apps/more.yaml")).unwrap();
    tidegate.wait_log("Service default/goes deleted").await;
    assert_eq!(running.await.unwrap().status, 200);
    tidegate.wait_processes("goes", 0).await;
    assert_eq!(tidegate.get("goes", "/").await.status, 404);
    assert_eq!([tidegate.names("Route"), tidegate.names("Configuration")], [["stays"], ["stays"]]);
    assert_eq!(tidegate.names("Revision"), ["stays-00001"]);
}

#[tokio::test]
async fn settings_are_reloaded_and_new_defaults_make_no_revision() {
    let tidegate = Setup::new().app(version("shop", 1)).settings("domain: one.test").start().await;
    wait_version(&tidegate, "shop.default.one.test", 1).await;
    tidegate.write("settings.yaml", "domian: two.test");
    tidegate.wait_log("settings.yaml:1:1: error: domian").await;
    assert_eq!(tidegate.get("shop.default.one.test", "/").await.status, 200);

    tidegate.write("settings.yaml", "domain: two.test\nrevision-timeout-seconds: 100");
    wait_version(&tidegate, "shop.default.two.test", 1).await;
    tidegate.edit(version("shop", 1).label("team", "a")).await;
    assert_eq!(tidegate.wait_ready("shop").await["metadata"]["generation"], 1);
    assert_eq!(tidegate.names("Revision"), ["shop-00001"]);
}

#[tokio::test]
async fn an_object_that_a_service_owns_cannot_be_taken_over() {
    let tidegate = Tidegate::start(version("shop", 1)).await;
    tidegate.wait_ready("shop").await;
    let mut configuration = version("shop", 2);
    configuration.0["kind"] = "Configuration".into();
    tidegate.write("apps/more.yaml", configuration);
    tidegate.wait_log("the Service shop already has a Configuration of this name").await;
    assert_eq!(tidegate.get("shop", "/").await.json()["env"]["VERSION"], "1");
}
