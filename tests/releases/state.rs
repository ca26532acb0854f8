//! The state folder of `tidegate run`.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Setup, Tidegate, condition};
use crate::release::Release;

const FILES: [&str; 2] = ["state.json", "settings.yaml"];
const SETTINGS: &str = "domain: example.test\n";

/// The apps with another greeting, which makes new Revisions of `shop` and `rolling`.
fn apps(release: &Release, greeting: &str) -> String {
    release.read("apps.yaml").replace("value: first", &format!("value: {greeting}"))
}

/// Records a state folder in which the first Revisions exist only in the state and no longer in the files,
/// `rolling` is in the middle of a rollout, and `stopped` was stopped by a command.
async fn record(release: &Release) {
    let setup = Setup::new().program(&release.program).app(apps(release, "first"));
    let mut tidegate = setup.settings(SETTINGS).start().await;
    for service in ["shop", "rolling", "stopped"] {
        tidegate.wait_ready(service).await;
    }
    tidegate.edit(apps(release, "second")).await;
    tidegate
        .wait_object("Service", "shop", |shop| shop["status"]["traffic"][0]["revisionName"] == "shop-00002")
        .await;
    tidegate.wait_object("Service", "rolling", is_rolling_out).await;
    release.run(&format!("stop stopped --wait --admin {}", tidegate.admin_address));
    assert!(tidegate.stop(Signal::SIGTERM).await.success());
    fs::create_dir_all(release.path("state")).unwrap();
    for file in FILES {
        fs::copy(tidegate.path(".tidegate").join(file), release.path("state").join(file)).unwrap();
    }
}

fn is_rolling_out(service: &Value) -> bool {
    let targets = service["status"]["traffic"].as_array().map_or(0, Vec::len);
    condition(service, "Ready")["reason"] == "RolloutInProgress" && targets == 2
}

/// The fields of each object that an upgrade must not change.
fn identities(state: &str) -> Vec<Value> {
    let state: Value = serde_json::from_str(state).unwrap();
    let objects = state["objects"].as_array().unwrap().iter();
    let identity = |object: &Value| {
        let meta = &object["metadata"];
        json!([
            object["kind"],
            meta["name"],
            meta["uid"],
            meta["generation"],
            object["spec"],
            object["status"]["url"].is_string()
        ])
    };
    objects.map(identity).collect()
}

async fn greeting(tidegate: &Tidegate, host: &str) -> String {
    tidegate.get(host, "/").await.text()
}

#[tokio::test]
async fn the_state_folder_opens_with_every_object_unchanged() {
    for release in Release::all() {
        if release.should_record("state") {
            record(&release).await;
        }
        let mut setup =
            Setup::new().program(&release.program).app(apps(&release, "second")).settings(SETTINGS);
        for file in FILES {
            setup = setup.file(&format!(".tidegate/{file}"), release.read(&format!("state/{file}")));
        }
        let mut tidegate = setup.start().await;

        assert_eq!(greeting(&tidegate, "first-shop.default.example.test").await, "Hello first!\n");
        for host in ["shop.default.example.test", "mapped.test", "shop.test"] {
            assert_eq!(greeting(&tidegate, host).await, "Hello second!\n", "{host}");
        }
        let stopped = tidegate.get("stopped.default.example.test", "/").await;
        assert_eq!(stopped.header("tidegate-reason"), Some("Stopped"));
        let mut from_old_revision = 0;
        for _ in 0..100 {
            let text = greeting(&tidegate, "rolling.default.example.test").await;
            from_old_revision += u32::from(text == "Hello first!\n");
        }
        // The new Revision has 1%, or one step more if the record is older than half a year.
        assert!((98..100).contains(&from_old_revision), "{from_old_revision}");

        assert!(tidegate.stop(Signal::SIGTERM).await.success());
        assert!(is_rolling_out(&tidegate.object("Service", "rolling").unwrap()));
        let stored = fs::read_to_string(tidegate.path(".tidegate/state.json")).unwrap();
        assert_eq!(identities(&stored), identities(&release.read("state/state.json")));
    }
}
