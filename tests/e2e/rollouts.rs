//! How traffic follows a new latest Revision, under load.

use std::fs::File;

use futures::StreamExt;
use serde_json::Value;
use tempfile::TempDir;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use crate::gateway::kit::websocket;
use crate::harness::{Load, Reply, Service, Tidegate, body, condition, host, open, request, soon};

const ROLLOUT_DURATION: &str = "serving.knative.dev/rollout-duration";
const ROLLOUT_SURGE: &str = "tidegate.dev/rollout-surge";

async fn start_under_load(service: &Service, clients: usize) -> (Tidegate, Load) {
    let tidegate = Tidegate::start(service).await;
    tidegate.wait_ready("app").await;
    let load = Load::start(tidegate.address, &host("app"), "/?sleep=100", clients);
    load.wait_served(clients).await;
    (tidegate, load)
}

/// The Revision's percentage of the traffic in a Route's or Service's status.
pub fn traffic_percent(route: &Value, revision: &str) -> i64 {
    let targets = route["status"]["traffic"].as_array().into_iter().flatten();
    targets
        .filter(|target| target["revisionName"] == revision)
        .filter_map(|target| target["percent"].as_i64())
        .sum()
}

/// A Service whose instances each need one of `count` GPUs, which are lock files. An instance keeps its lock for
/// 400 ms after SIGTERM, so a successor that starts before it has exited fails.
pub fn on_gpus(count: usize) -> (TempDir, Service) {
    let gpus = TempDir::new().unwrap();
    for gpu in 0..count {
        std::fs::write(gpus.path().join(gpu.to_string()), "").unwrap();
    }
    let service = Service::new("app").env("APP_GPUS", gpus.path().display()).env("APP_EXIT_DELAY_MS", 400);
    (gpus, service.scaling("min-scale", count).scaling("max-scale", count).annotation(ROLLOUT_SURGE, 0))
}

/// Every GPU is in use, and no instance ever started without a free one.
#[track_caller]
fn assert_gpus_sufficed(tidegate: &Tidegate, gpus: &TempDir) {
    let mut gpus = gpus.path().read_dir().unwrap().map(|gpu| File::open(gpu.unwrap().path()).unwrap());
    assert!(gpus.all(|gpu| gpu.try_lock().is_err()), "a GPU is left unused");
    assert!(!tidegate.logs().contains("no free GPU"));
}

#[tokio::test]
async fn a_busy_revisions_successor_is_scaled_before_it_gets_the_traffic() {
    let service = Service::new("app").spec("containerConcurrency", 1).scaling("max-scale", 3);
    let (tidegate, load) = start_under_load(&service, 6).await;
    tidegate.wait_object("Revision", "app-00001", |revision| revision["status"]["actualReplicas"] == 3).await;
    load.wait_served(60).await;

    tidegate.edit(service.env("APP_START_DELAY_MS", 2500)).await;
    let shifting =
        tidegate.wait_object("Service", "app", |service| traffic_percent(service, "app-00002") > 0).await;
    assert_eq!(
        traffic_percent(&shifting, "app-00002"),
        33,
        "one of the three instances that it needs is ready"
    );
    assert_eq!(condition(&shifting, "Ready")["reason"], "RolloutInProgress");

    assert_eq!(traffic_percent(&tidegate.wait_ready("app").await, "app-00002"), 100);
    assert_eq!(tidegate.processes("app-00002").len(), 3);
    tidegate.wait_processes("app-00001", 0).await;
    load.finish().await.assert_flawless();
}

#[tokio::test]
async fn a_gradual_rollout_pauses_while_stopped_and_then_ends() {
    let service = Service::new("app").annotation(ROLLOUT_DURATION, "8s");
    let tidegate = Tidegate::start(&service).await;
    tidegate.wait_ready("app").await;
    let second = service.env("VERSION", 2);
    tidegate.edit(&second).await;
    tidegate.wait_object("Route", "app", |route| traffic_percent(route, "app-00002") > 0).await;

    tidegate.edit(second.clone().annotation("serving.knative.dev/stopped", true)).await;
    tidegate.wait_processes("app", 0).await;
    let paused = traffic_percent(&tidegate.object("Route", "app").unwrap(), "app-00002");
    assert!(paused < 100);
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(traffic_percent(&tidegate.object("Route", "app").unwrap(), "app-00002"), paused);

    tidegate.edit(second).await;
    let load = Load::start(tidegate.address, &host("app"), "/", 1);
    assert_eq!(traffic_percent(&tidegate.wait_ready("app").await, "app-00002"), 100);
    assert!(load.finish().await.served.contains(&"app-00002".to_owned()));
}

#[tokio::test]
async fn min_scale_can_be_skipped_while_traffic_shifts() {
    let service = Service::new("app")
        .scaling("min-scale", 4)
        .scaling("window", "6s")
        .annotation(ROLLOUT_DURATION, "20s");
    let service = service.annotation("features.knative.dev/skip-min-scale-during-rollout", "Enabled");
    let (tidegate, load) = start_under_load(&service, 1).await;
    tidegate.edit(service.env("VERSION", 2)).await;

    tidegate.wait_processes("app-00001", 2).await;
    assert_eq!(tidegate.processes("app-00002").len(), 1);
    tidegate.wait_ready("app").await;
    tidegate.wait_processes("app-00002", 4).await;
    load.finish().await.assert_flawless();
}

#[tokio::test]
async fn with_no_surge_instances_are_replaced_without_a_spare_gpu() {
    let rollouts = [1, 2, 4].map(async |count| {
        let (gpus, service) = on_gpus(count);
        let (tidegate, load) = start_under_load(&service, 2).await;
        tidegate.edit(service.env("APP_START_DELAY_MS", 300)).await;
        tidegate.wait_ready("app").await;
        tidegate
            .wait_object("Revision", "app-00002", |revision| revision["status"]["actualReplicas"] == count)
            .await;
        load.wait_served_by("app-00002").await;
        load.finish().await.assert_flawless();
        assert_gpus_sufficed(&tidegate, &gpus);
    });
    futures::future::join_all(rollouts).await;
}

#[tokio::test]
async fn on_a_single_gpu_the_old_revision_is_brought_back_when_the_new_one_crashes() {
    let (gpus, service) = on_gpus(1);
    let (tidegate, load) = start_under_load(&service, 2).await;
    tidegate.edit(service.clone().env("APP_EXIT_CODE", 3)).await;
    let failed = tidegate.wait_condition("Service", "app", "RoutesReady", "False").await;
    assert!(failed["message"].as_str().unwrap().contains("could not start (ExitCode3)"), "{failed}");
    load.wait_served(10).await;

    tidegate.edit(service.env("VERSION", 3)).await;
    load.wait_served_by("app-00003").await;
    tidegate.wait_ready("app").await;
    load.finish().await.assert_flawless();
    assert_gpus_sufficed(&tidegate, &gpus);
}

#[tokio::test]
async fn a_newer_deploy_takes_the_gpus_of_the_one_that_it_supersedes() {
    let (gpus, service) = on_gpus(2);
    let (tidegate, load) = start_under_load(&service, 2).await;
    tidegate.edit(service.clone().env("APP_START_DELAY_MS", 3_600_000)).await;
    tidegate.wait_processes("app-00002", 1).await;

    tidegate.edit(service.env("VERSION", 3)).await;
    tidegate.wait_ready("app").await;
    tidegate.wait_object("Revision", "app-00003", |revision| revision["status"]["actualReplicas"] == 2).await;
    assert_eq!(tidegate.processes("app").len(), 2);
    load.finish().await.assert_flawless();
    assert_gpus_sufficed(&tidegate, &gpus);
}

#[tokio::test]
async fn a_revision_that_answers_with_errors_is_rolled_back_and_the_next_starts_afresh() {
    let service = Service::new("app").annotation("tidegate.dev/rollback-error-rate", "5%");
    let (tidegate, load) = start_under_load(&service, 4).await;
    tidegate.edit(service.clone().env("APP_STATUS", 500).annotation(ROLLOUT_DURATION, "20s")).await;

    let ready = tidegate.wait_condition("Service", "app", "Ready", "False").await;
    assert_eq!(ready["reason"], "RolledBack");
    assert!(ready["message"].as_str().unwrap().contains("(100.0%; the limit is 5.0%"), "{ready}");
    let service_now =
        tidegate.wait_object("Service", "app", |service| traffic_percent(service, "app-00001") == 100).await;
    assert_eq!(service_now["spec"]["traffic"][0]["latestRevision"], true);
    tidegate.wait_processes("app-00002", 0).await;
    assert!(load.finish().await.failed.iter().all(|failure| failure.starts_with("500")));

    tidegate.edit(service.env("VERSION", 3)).await;
    assert_eq!(traffic_percent(&tidegate.wait_ready("app").await, "app-00003"), 100);
}

#[tokio::test]
async fn grpc_errors_count_in_trailers_and_in_the_head_but_a_callers_own_mistakes_do_not() {
    for failure in ["grpc-status=13", "header=grpc-status:14"] {
        let service = Service::new("app").h2c().annotation("tidegate.dev/rollback-error-rate", "5%");
        let tidegate = Tidegate::start(&service).await;
        tidegate.wait_ready("app").await;
        tidegate.edit(service.env("VERSION", 2)).await;
        tidegate.wait_ready("app").await;
        let call = async |query: &str| {
            let call = request("POST", "app", &format!("/test.Echo/Say?{query}"));
            let call = call.header("content-type", "application/grpc").body(body("")).unwrap();
            assert_eq!(tidegate.send_h2(call).await.status, 200);
        };
        for _ in 0..20 {
            call("grpc-status=5").await;
        }
        for _ in 0..5 {
            call(failure).await;
        }
        let ready = tidegate.wait_condition("Service", "app", "Ready", "False").await;
        assert!(ready["message"].as_str().unwrap().contains("answered 5 of 25 requests"), "{ready}");
    }
}

#[tokio::test]
async fn streams_left_on_the_old_revision_end_cleanly_at_the_drain_timeout() {
    let service = Service::new("app").template_annotation("tidegate.dev/drain-timeout", "5s");
    let tidegate = Tidegate::start(&service).await;
    tidegate.wait_ready("app").await;
    let mut socket = websocket(&tidegate, "app", "/ws?greet=0").await;
    assert!(socket.next().await.unwrap().unwrap().is_text());
    let events = request("GET", "app", "/events?count=2&every=3600000").body(body("")).unwrap();
    let events = open(tidegate.address, events).await.unwrap();
    let unanswered = tokio::spawn(tidegate.get("app", "/?sleep=3600000"));
    tidegate.wait_running(3).await;

    tidegate.edit(service.env("VERSION", 2)).await;
    let draining = |revision: &Value| condition(revision, "Active")["reason"] == "Draining";
    let active = condition(&tidegate.wait_object("Revision", "app-00001", draining).await, "Active");
    assert!(active["message"].as_str().unwrap().contains("3 requests or streams"), "{active}");

    let last = soon("the close frame", socket.next()).await.unwrap().unwrap();
    assert!(matches!(&last, Message::Close(Some(frame)) if frame.code == CloseCode::Away), "{last:?}");
    assert_eq!(Reply::read(events).await.text(), "data: 0\n\n");
    assert_eq!(unanswered.await.unwrap().verdict(), (503, "DrainTimeout"));
    tidegate.wait_processes("app-00001", 0).await;
}
