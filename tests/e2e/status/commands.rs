//! The table of `tidegate status`, its `--watch` and JSON output, and shell completions.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::gateway::kit::{Client, StartGate};
use crate::harness::{Service, Tidegate, documents, eventually, soon};

const TIDEGATE: &str = env!("CARGO_BIN_EXE_tidegate");

#[tokio::test]
async fn the_table_has_each_apps_state_pods_requests_split_and_url() {
    let start_gate = StartGate::new();
    let mut elsewhere = Service::new("idle").asleep();
    elsewhere.0["metadata"]["namespace"] = "team".into();
    let off = Service::new("off").asleep().annotation("serving.knative.dev/stopped", true);
    let others = documents(&[&start_gate.service("slow").scaling("max-scale", 1), &off, &elsewhere]);
    let shop = Service::new("shop").scaling("min-scale", 1);
    let tidegate = Tidegate::start(documents(&[&shop.clone().revision_name("shop-a"), &others])).await;
    tidegate.wait_ready("shop").await;
    let split = shop.revision_name("shop-b").traffic(json!([
        {"revisionName": "shop-a", "percent": 90},
        {"revisionName": "shop-b", "percent": 10, "tag": "next"},
    ]));
    tidegate.edit(documents(&[&split, &others])).await;
    tidegate.wait_ready("shop").await;
    tidegate.wait_ready("slow").await;
    let _stream = Client::Http1.open_get(&tidegate, "shop", "/events?count=1000&every=500").await;
    let _held = [(); 2].map(|()| tokio::spawn(tidegate.get("slow", "/")));

    let port = tidegate.address.port();
    let expected = format!(
        "NAMESPACE   NAME   STATE      PODS   RUNNING   HELD   SPLIT                           URL\n\
         default     off    stopped    0/0    0         0      100% off-00001                  http://off.default.localhost:{port}\n\
         default     shop   awake      2/2    1         0      90% shop-a, 10% shop-b (next)   http://shop.default.localhost:{port}\n\
         default     slow   starting   0/1    0         2      100% slow-00001                 http://slow.default.localhost:{port}\n\
         team        idle   asleep     0/0    0         0      100% idle-00001                 http://idle.team.localhost:{port}\n"
    );
    assert_eq!(tidegate.wait_output("status", &[&expected]).await, expected);
    tidegate
        .wait_output("why slow", &["waits for its pod to pass the readiness probe, and holds 2 requests"])
        .await;

    let team = tidegate.command("status -n team").await.unwrap();
    assert!(team.starts_with("NAME ") && team.lines().count() == 2, "{team}");
    assert_eq!(tidegate.command("status -n empty").await.unwrap(), "");
    assert!(tidegate.command("why shpo").await.unwrap_err().contains(r#"did you mean "shop"?"#));
    assert!(tidegate.command("status shop -n team").await.unwrap_err().contains("in namespace team"));
    assert!(tidegate.command("status -o yaml").await.unwrap_err().contains("text, json"));
}

#[tokio::test]
async fn a_watch_prints_each_change_and_ends_when_its_reader_does() {
    let tidegate = Tidegate::start(Service::new("shop").asleep()).await;
    tidegate.wait_ready("shop").await;
    let mut watch = Command::new(TIDEGATE);
    watch.args(["status", "--watch", "-o", "json", "--admin", &tidegate.admin_address.to_string()]);
    let mut watch = watch.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut wait_state = async |state: &str| {
        eventually(state, async || {
            let overview: Value = serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap();
            (overview["apps"][0]["state"] == state).then_some(())
        })
        .await;
    };
    wait_state("Asleep").await;
    tidegate.get("shop", "/").await;
    wait_state("Awake").await;
    drop(lines);
    assert!(soon("the watch to end", watch.wait()).await.unwrap().success());
}

#[tokio::test]
async fn bash_completes_commands_and_flags_but_no_hidden_one() {
    let complete = async |words: &str| {
        let script = r#"source <("$0" completions bash); COMP_WORDS=(tidegate "$@"); COMP_CWORD=$#
            _tidegate tidegate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let output = Command::new("bash").args(["-c", script, TIDEGATE]).args(words.split(' ')).output();
        String::from_utf8(soon("bash", output).await.unwrap().stdout).unwrap()
    };
    assert_eq!(complete("st").await, "status stop\n");
    assert_eq!(complete("status --w").await, "--watch\n");
    assert_eq!(complete("why shop -o j").await, "json\n");
    assert_eq!(complete("crd").await, "\n");
}
