//! Reserved instances: a small instance that runs while the app is scaled to zero, and the handover of traffic
//! between it and full-size instances.

use serde_json::json;

use crate::harness::{Reply, Service, Tidegate, body, eventually, open, request, testapp};

/// While the file `hold` exists, the start of a full-size instance blocks. That of a reserved one does not.
fn app() -> Service {
    let script =
        r#"case $NAME in *-reserved-*) ;; *) while [ -e hold ]; do sleep 0.05; done ;; esac; exec "$0""#;
    let name = json!({"name": "NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    Service::new("app")
        .container("env", json!([name]))
        .env("HOST", "127.0.0.1")
        .container("command", json!(["sh", "-c", script, testapp()]))
        .template_annotation("knative.aliyun.com/reserve-instance", "enable")
        .scaling("window", "6s")
}

fn is_from_reserve(reply: &Reply) -> bool {
    assert_eq!(reply.status, 200);
    reply.json()["env"]["NAME"].as_str().unwrap().contains("-reserved-")
}

/// Waits until only the reserved instance runs, and returns its process id.
async fn wait_idle(tidegate: &Tidegate) -> i32 {
    tidegate.wait_condition("Revision", "app-00001", "ReserveReady", "True").await;
    tidegate.wait_object("Revision", "app-00001", |revision| revision["status"]["actualReplicas"] == 0).await;
    tidegate.wait_processes("app", 1).await[0]
}

#[tokio::test]
async fn a_reserved_instance_serves_during_a_cold_start_and_returns_before_the_scale_to_zero() {
    let tidegate = Tidegate::start(app()).await;
    let reserved = wait_idle(&tidegate).await;
    tidegate.write("apps/hold", "");
    assert_eq!(tidegate.get("app", "/").await.json()["pid"], reserved);
    tidegate
        .wait_object("Revision", "app-00001", |revision| revision["status"]["desiredReplicas"] == 1)
        .await;

    let events = request("GET", "app", "/events?count=30&every=100").body(body("")).unwrap();
    let stream = open(tidegate.address, events).await.unwrap();
    std::fs::remove_file(tidegate.path("apps/hold")).unwrap();
    eventually("the handover", async || (!is_from_reserve(&tidegate.get("app", "/").await)).then_some(()))
        .await;
    assert!(Reply::read(stream).await.text().contains("data: 29"));
    eventually("the reserved instance to exit", async || {
        (!tidegate.processes("app").contains(&reserved)).then_some(())
    })
    .await;

    eventually("the next reserved instance alone", async || {
        let log = tidegate.logs();
        let since_handover = log.rsplit_once("keeps 0 in reserve")?.1;
        let (before_sleep, _) = since_handover.split_once("goes to sleep")?;
        assert!(
            before_sleep.contains("keeps 1 in reserve") && before_sleep.contains("listening on"),
            "{log}"
        );
        Some(())
    })
    .await;
    tidegate.write("apps/hold", "");
    assert!(is_from_reserve(&tidegate.get("app", "/").await));
}

#[tokio::test]
async fn a_stop_drains_the_reserved_instance_and_removes_it_until_the_resume() {
    let app = app().spec("containerConcurrency", 1).scaling("max-scale", 1);
    let tidegate = Tidegate::start(&app).await;
    wait_idle(&tidegate).await;
    tidegate.write("apps/hold", "");
    let running = tokio::spawn(tidegate.get("app", "/?sleep=4000"));
    tidegate.wait_running(1).await;
    let held = tokio::spawn(tidegate.get("app", "/"));
    tidegate.wait_held(1).await;

    tidegate.edit(app.clone().annotation("serving.knative.dev/stopped", true)).await;
    assert_eq!(held.await.unwrap().verdict(), (503, "Stopped"));
    assert!(is_from_reserve(&running.await.unwrap()));
    tidegate.wait_processes("app", 0).await;

    tidegate.edit(&app).await;
    tidegate.wait_processes("app", 1).await;
    assert!(is_from_reserve(&tidegate.get("app", "/").await));
}

#[tokio::test]
async fn the_reserved_example_keeps_one_process_while_it_is_idle() {
    let tidegate = Tidegate::start(include_str!("../../conf/examples/reserved.yaml")).await;
    tidegate.wait_log("gallery-00001 keeps 1 in reserve").await;
    tidegate.wait_log("gallery-00001 goes to sleep").await;
    tidegate.wait_processes("gallery", 1).await;
    assert_eq!(tidegate.get("gallery", "/").await.text(), "Hello World!\n");
}
