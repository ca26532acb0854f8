//! Capacity groups. The GPUs are lock files, so an instance that starts before its predecessor has exited fails.

use futures::future::join_all;
use serde_json::json;
use tempfile::TempDir;

use crate::edge::serve;
use crate::harness::{Load, Service, Setup, Tidegate, body, documents, host, request};
use crate::rollouts::on_gpus;

fn member(template: &Service, name: &str) -> Service {
    let mut service =
        template.clone().scaling("min-scale", 0).annotation("tidegate.dev/capacity-group", "gpu");
    service.0["metadata"]["name"] = name.into();
    service
}

async fn start(members: impl Fn(&Service) -> String) -> (TempDir, Service, Tidegate) {
    let (gpus, template) = on_gpus(1);
    let group = json!({"units": 1, "min-stay": "2s", "max-wait": "2s", "namespaces": ["default"]});
    let setup = Setup::new().settings(json!({"capacity-groups": {"gpu": group}})).app(members(&template));
    (gpus, template, setup.start().await)
}

#[tokio::test]
async fn three_members_take_turns_at_one_gpu_through_load_and_a_deploy() {
    let files = |template: &Service, version| {
        documents(&[
            &member(template, "a").env("VERSION", version),
            &member(template, "b"),
            &member(template, "c"),
        ])
    };
    let (_gpus, template, tidegate) = start(|template| files(template, 1)).await;
    join_all(["a", "b", "c"].map(|name| tidegate.wait_ready(name))).await;
    let load = Load::start(tidegate.address, &host("a"), "/?sleep=50", 2);
    load.wait_served(10).await;
    for reply in join_all(["b", "c"].map(|name| tidegate.get(name, "/"))).await {
        assert_eq!(reply.verdict(), (200, ""));
    }
    tidegate.edit(files(&template, 2)).await;
    load.wait_served_by("a-00002").await;
    load.finish().await.assert_flawless();
    assert!(!tidegate.logs().contains("no free GPU"));
}

#[tokio::test]
async fn a_member_waits_for_a_busy_check_and_why_names_the_holder() {
    let (_gpus, _, tidegate) = start(|template| {
        let checked = member(template, "trainer").template_annotation("tidegate.dev/busy-path", "/busy");
        documents(&[&checked.asleep(), &member(template, "chat").asleep()])
    })
    .await;
    join_all(["trainer", "chat"].map(|name| tidegate.wait_ready(name))).await;
    assert_eq!(tidegate.get("trainer", "/busy/on").await.status, 200);
    let held = tokio::spawn(tidegate.get("chat", "/"));
    tidegate.wait_why("trainer", "says at /busy that it is busy").await;
    let why = tidegate.wait_why("chat", "capacity group gpu, held by trainer (kept by its busy check").await;
    assert!(why.starts_with("default/chat is waiting."), "{why}");
    assert_eq!(tidegate.get("trainer", "/busy/off").await.status, 200);
    assert_eq!(held.await.unwrap().verdict(), (200, ""));
}

#[tokio::test]
async fn a_mistake_in_the_group_or_in_a_member_is_refused_with_its_fix() {
    let (_gpus, template, tidegate) = start(|template| member(template, "a").asleep().to_string()).await;
    let sound = || member(&template, "a").asleep();
    let mut elsewhere = sound();
    elsewhere.0["metadata"]["namespace"] = "shop".into();
    for (service, expected) in [
        (sound().annotation("tidegate.dev/capacity-group", "gpus"), "did you mean \"gpu\"?"),
        (sound().annotation("tidegate.dev/capacity-units", 2), "at most 1, which is all that"),
        (elsewhere, "is not open to the namespace shop"),
    ] {
        tidegate.write("apps/app.yaml", service);
        tidegate.wait_log(expected).await;
    }
    tidegate.write("settings.yaml", "capacity-groups: {gpu: {units: 0, maxwait: 1s}}");
    for expected in ["capacity-groups.gpu.units", "did you mean \"max-wait\"?", "it has no namespaces"] {
        tidegate.wait_log(expected).await;
    }
    assert_eq!(tidegate.get("a", "/").await.status, 200);
}

#[tokio::test]
async fn the_example_switches_between_its_models() {
    let setup = Setup::new().settings(include_str!("../../conf/examples/models/settings.yaml"));
    let tidegate = serve(setup, &[&include_str!("../../conf/examples/models/models.yaml")]).await;
    for (model, other) in [("coder", "chat"), ("chat", "coder")] {
        let ask = request("POST", "models.localhost", "/v1/chat/completions");
        let reply = tidegate.send(ask.body(body(json!({"model": model}).to_string())).unwrap()).await;
        assert_eq!(reply.text().trim(), format!("Hello {model}!"));
        assert_eq!(tidegate.processes(other), [0; 0]);
    }
}
