//! What `tidegate why` says about apps that do not sleep, start or finish their rollout.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::gateway::kit::{Client, StartGate, websocket};
use crate::harness::{Service, Tidegate, body, documents, request};
use crate::off_hours::schedules::{hours_from, minute_after};

#[tokio::test]
async fn why_names_the_socket_the_poller_the_schedule_and_the_dependent_that_keep_apps_awake() {
    let sleeping_app = |name| Service::new(name).asleep().scaling("window", "20s");
    let tidegate = Tidegate::start(documents(&[
        &sleeping_app("chat").annotation("tidegate.dev/wake-with", "store"),
        &sleeping_app("store"),
        &sleeping_app("wiki"),
        &sleeping_app("office").annotation("tidegate.dev/warm-hours", hours_from(minute_after(-3600))),
    ]))
    .await;
    for name in ["chat", "store", "wiki"] {
        tidegate.wait_ready(name).await;
    }
    let _idle_socket = websocket(&tidegate, "chat", "/ws?token=secret").await;
    let poll = async {
        loop {
            let probe = request("GET", "wiki", "/healthz").header("user-agent", "Uptime/2");
            tidegate.send(probe.body(body("")).unwrap()).await;
            sleep(Duration::from_secs(2)).await;
        }
    };
    let (socket, poller) = ("WebSocket /ws from 127.0.0.1", "GET /healthz from 127.0.0.1 (Uptime/2)");
    let check_explanations = async {
        for (name, kept_awake_by, woken_by) in [
            ("chat", format!("- {socket} has been open for "), socket),
            ("wiki", format!("- {poller} comes about every "), poller),
            ("office", "- Its warm hours keep 1 pod up until ".into(), "its "),
            (
                "store",
                "- chat is up, and names it in tidegate.dev/wake-with".into(),
                "chat, which wakes with it",
            ),
        ] {
            let parts =
                [&format!("default/{name} is awake."), &kept_awake_by, &format!(" ago by {woken_by}")];
            let output = tidegate.wait_output(&format!("why {name}"), &parts.map(String::as_str)).await;
            assert_eq!(output.matches("\n  - ").count(), 1, "{output}");
            assert!(!output.contains("secret"), "{output}");
        }
    };
    tokio::select! {
        () = check_explanations => {}
        () = poll => {}
    }
}

#[tokio::test]
async fn a_wake_is_shown_logged_and_counted_once_with_the_hold_apart_from_the_apps_time() {
    let tidegate = Tidegate::start(Service::new("shop").asleep().env("APP_START_DELAY_MS", 1500)).await;
    tidegate.wait_ready("shop").await;
    tidegate.wait_output("why shop", &["It sleeps until the next request", "has not been woken"]).await;
    tidegate.get("shop", "/cart?sleep=400").await;

    let logged = tidegate.wait_log("cold start").await;
    assert!(
        logged.contains(r#"outcome="ready" trigger="request" cause="GET /cart from 127.0.0.1""#),
        "{logged}"
    );
    let start = tidegate.wait_app("shop", |_| true).await["revisions"][0]["coldStart"].take();
    let phases = start["phases"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(phases.iter().map(|phase| &phase["phase"])),
        ["scale_write", "started", "ready", "first_byte"]
    );
    let seconds =
        |phases: &[Value]| phases.iter().map(|phase| phase["seconds"].as_f64().unwrap()).sum::<f64>();
    assert!(seconds(&phases[..3]) >= 1.49 && seconds(phases) >= 1.89, "{start}");
    tidegate.wait_output("why shop", &["That cold start took ", "\n    first byte  ", "█"]).await;

    let metric = async |name, labels| tidegate.metric(name, labels).await;
    assert_eq!(metric("tidegate_cold_starts_total", &[("outcome", "ready")]).await, 1.0);
    assert_eq!(metric("tidegate_cold_start_duration_seconds_count", &[("trigger", "request")]).await, 1.0);
    assert!(
        (metric("tidegate_cold_start_phase_duration_seconds_sum", &[]).await - seconds(phases)).abs() < 1e-3
    );
    assert!(metric("tidegate_hold_duration_seconds_sum", &[]).await >= 1.49);
    assert_eq!(tidegate.logs().matches("cold start").count(), 1);
}

#[tokio::test]
async fn why_quotes_a_failure_and_escapes_control_characters() {
    let script = r"printf 'no \033[2Jdatabase \342\200\256here\n'; exit 3";
    let broken = Service::new("broken").container("command", json!(["sh", "-c", script]));
    let tidegate = Tidegate::start(documents(&[&broken, &Service::new("shop").asleep()])).await;
    tidegate.wait_ready("shop").await;
    let odd = request("GET", "shop", "/").header("user-agent", "a\u{9b}2J\tb\u{202e}".as_bytes());
    tidegate.send(odd.body(body("")).unwrap()).await;

    let failure = ["default/broken is failing.", "database", "in a row failed", "That start failed"];
    let failure = tidegate.wait_output("why broken", &failure).await;
    assert_eq!(failure.matches("database").count(), 1, "{failure}");
    let output = failure + &tidegate.wait_output("why shop", &["by GET / from 127.0.0.1"]).await;
    assert!(!output.contains(['\u{1b}', '\u{9b}', '\t', '\u{202e}']), "{output:?}");
    assert!(tidegate.metric("tidegate_cold_starts_total", &[("outcome", "failed")]).await >= 1.0);
    assert_eq!(tidegate.metric("tidegate_saved_pod_seconds_total", &[("service", "broken")]).await, 0.0);
}

#[tokio::test]
async fn why_says_what_a_rollout_waits_for() {
    let start_gate = StartGate::new();
    let slow = Service::new("slow").annotation("serving.knative.dev/rollout-duration", "1h");
    let gpu = Service::new("gpu").scaling("min-scale", 1).annotation("tidegate.dev/rollout-surge", 0);
    let tidegate = Tidegate::start(documents(&[&slow, &gpu])).await;
    tidegate.wait_ready("slow").await;
    tidegate.wait_ready("gpu").await;
    let stream = Client::Http1.open_get(&tidegate, "gpu", "/events?count=1000&every=500").await;

    let gated = start_gate.service("gpu").0["spec"]["template"]["spec"]["containers"][0]["command"].take();
    tidegate.edit(documents(&[&slow.env("VERSION", 2), &gpu.container("command", gated)])).await;
    let gradual =
        ["default/slow is rolling out.", "% of its traffic to slow-00002", "its rollout-duration of 1h"];
    tidegate.wait_output("why slow", &gradual).await;
    tidegate
        .wait_output("why gpu", &["waits for an older pod to drain and exit", "allows 1 pod in all"])
        .await;
    drop(stream);
    tidegate.wait_output("why gpu", &["gpu-00002 is starting", "its pod to pass the readiness probe"]).await;
    start_gate.let_one_through().await;
    tidegate.wait_output("why gpu", &["default/gpu is awake.", "Its min-scale keeps 1 pod up."]).await;

    tidegate.command("stop slow").await.unwrap();
    tidegate
        .wait_output("why slow", &["default/slow is stopped.", "paused while the Service is stopped"])
        .await;
}
