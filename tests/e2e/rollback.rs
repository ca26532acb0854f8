//! `tidegate rollback`.

use serde_json::json;

use crate::harness::{Load, Service, Tidegate, condition, host};
use crate::rollouts::traffic_percent;

fn version(number: u32) -> Service {
    Service::new("app").env("VERSION", number)
}

async fn deploy(tidegate: &Tidegate, service: Service, revision: &str) {
    tidegate.edit(service).await;
    tidegate.wait_object("Service", "app", |service| traffic_percent(service, revision) > 0).await;
    tidegate.wait_ready("app").await;
}

async fn serving(tidegate: &Tidegate, host: &str) -> String {
    tidegate.get(host, "/").await.json()["env"]["VERSION"].as_str().unwrap().into()
}

#[tokio::test]
async fn traffic_returns_at_once_and_the_next_deploy_takes_it_as_usual() {
    let tidegate = Tidegate::start(version(1)).await;
    tidegate.wait_ready("app").await;
    let error = tidegate.command("rollback app").await.unwrap_err();
    assert!(error.contains("it has no usable Revision before app-00001"), "{error}");
    let load = Load::start(tidegate.address, &host("app"), "/", 2);
    deploy(&tidegate, version(2), "app-00002").await;
    // Not even an hour's rollout-duration slows a rollback.
    tidegate.edit(version(2).annotation("serving.knative.dev/rollout-duration", "3600s")).await;

    assert!(tidegate.command("rollback app").await.unwrap().contains("app-00001 has all the traffic"));
    assert_eq!(serving(&tidegate, "app").await, "1");
    tidegate.wait_ready("app").await;
    tidegate.wait_processes("app-00002", 0).await;
    let status = tidegate.command("status").await.unwrap();
    assert!(status.contains("100% app-00001, 0% app-00002 (newest)"), "{status}");
    tidegate.wait_why("app", "app-00002 was rolled back by hand, so app-00001 serves").await;

    deploy(&tidegate, version(3), "app-00003").await;
    assert_eq!(serving(&tidegate, "app").await, "3");
    // It passes over the Revision that was itself rolled back.
    assert!(tidegate.command("rollback app").await.unwrap().contains("app-00001 has all the traffic"));
    for (revision, expected) in [("app-00002", "2"), ("app-00003", "3")] {
        tidegate.command(&format!("rollback app --to {revision}")).await.unwrap();
        assert_eq!(serving(&tidegate, "app").await, expected);
    }
    load.finish().await.assert_flawless();
}

#[tokio::test]
async fn a_rollback_ends_a_rollout_and_outlasts_a_deploy_that_fails() {
    let slowly = |service: Service| service.annotation("serving.knative.dev/rollout-duration", "3600s");
    let tidegate = Tidegate::start(slowly(version(1))).await;
    tidegate.wait_ready("app").await;
    tidegate.edit(slowly(version(2))).await;
    tidegate.wait_object("Service", "app", |service| traffic_percent(service, "app-00002") == 1).await;
    tidegate.command("rollback app").await.unwrap();

    tidegate.edit(slowly(version(3)).env("APP_EXIT_CODE", 1)).await;
    let failed = tidegate
        .wait_object("Service", "app", |service| condition(service, "Ready")["status"] == "False")
        .await;
    assert_eq!(traffic_percent(&failed, "app-00001"), 100);
    for (to, expected) in
        [("app-00003", "app-00003 is not ready"), ("app-0001", "did you mean \"app-00001\"?")]
    {
        let error = tidegate.command(&format!("rollback app --to {to}")).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_share_that_is_given_by_name_returns_too_and_its_tag_stays() {
    let tidegate = Tidegate::start(version(1)).await;
    tidegate.wait_ready("app").await;
    let traffic = json!([
        {"revisionName": "app-00001", "percent": 70},
        {"revisionName": "app-green", "percent": 30, "tag": "green"},
    ]);
    deploy(&tidegate, version(2).revision_name("app-green").traffic(traffic), "app-green").await;
    tidegate.command("rollback app").await.unwrap();
    assert_eq!(traffic_percent(&tidegate.wait_ready("app").await, "app-00001"), 100);
    assert_eq!(serving(&tidegate, "green-app").await, "2");
}
