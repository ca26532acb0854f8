//! Readiness, startup and liveness probes on local processes.

use serde_json::json;

use crate::harness::{Service, Tidegate, eventually};

fn probed(kind: &str, probe: serde_json::Value) -> Service {
    Service::new("shop").container(kind, probe)
}

#[tokio::test]
async fn a_request_waits_for_the_http_probe_and_not_for_its_period() {
    let probe = json!({"httpGet": {"path": "/ready"}, "periodSeconds": 3600});
    let service = probed("readinessProbe", probe).h2c().env("APP_READY_DELAY_MS", 500).asleep();
    let tidegate = Tidegate::start(service).await;
    tidegate.wait_ready("shop").await;
    assert_eq!(tidegate.get("shop", "/ready").await.status, 200);
}

#[tokio::test]
async fn an_exec_probe_decides_when_the_app_gets_requests() {
    let exec = json!({"command": ["sh", "-c", "touch probed; test -e go"]});
    let probe = json!({"exec": exec, "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 30});
    let tidegate = Tidegate::start(probed("readinessProbe", probe).asleep()).await;
    tidegate.wait_ready("shop").await;
    for round in 0..2 {
        let held = tokio::spawn(tidegate.get("shop", "/"));
        let waiting = async || tidegate.metric("tidegate_held_requests", &[]).await == 1.0;
        eventually("a held request", async || waiting().await.then_some(())).await;
        eventually("the probe to run", async || std::fs::remove_file(tidegate.path("apps/probed")).ok())
            .await;
        assert!(!held.is_finished(), "round {round}");

        tidegate.write("apps/go", "");
        assert_eq!(held.await.unwrap().status, 200);
        std::fs::remove_file(tidegate.path("apps/go")).unwrap();
        tidegate.wait_log("fails its readiness probe").await;
        tidegate
            .wait_object("Revision", "shop-00001", |revision| revision["status"]["actualReplicas"] == 0)
            .await;
    }
}

#[tokio::test]
async fn an_app_that_fails_its_liveness_probe_is_restarted() {
    let probe = json!({"httpGet": {"path": "/ready"}, "periodSeconds": 1, "failureThreshold": 2});
    let tidegate = Tidegate::start(probed("livenessProbe", probe).scaling("min-scale", 1)).await;
    tidegate.wait_ready("shop").await;
    let first = tidegate.get("shop", "/").await.json()["pid"].take();
    tidegate.get("shop", "/ready/off").await;
    tidegate.wait_log("failed its liveness probe (the app answered 503").await;
    let reply = tidegate.get("shop", "/").await;
    assert!(reply.status == 200 && reply.json()["pid"] != first, "{reply:?}");
}

#[tokio::test]
async fn a_startup_probe_protects_a_slow_start_from_the_liveness_probe() {
    let service =
        probed("livenessProbe", json!({"tcpSocket": {}, "periodSeconds": 1, "failureThreshold": 1}))
            .container("startupProbe", json!({"tcpSocket": {}, "periodSeconds": 1, "failureThreshold": 60}))
            .env("APP_START_DELAY_MS", 2500);
    let tidegate = Tidegate::start(service).await;
    tidegate.wait_ready("shop").await;
    assert!(!tidegate.logs().contains("liveness"));
}

#[tokio::test]
async fn a_start_that_outlasts_its_startup_probe_has_failed() {
    let probe = json!({"tcpSocket": {}, "periodSeconds": 1, "failureThreshold": 1});
    let tidegate = Tidegate::start(probed("startupProbe", probe).env("APP_START_DELAY_MS", 600_000)).await;
    let ready = tidegate.wait_condition("Revision", "shop-00001", "Ready", "False").await;
    assert!(ready["message"].as_str().unwrap().contains("failed its startup probe"), "{ready}");
}
