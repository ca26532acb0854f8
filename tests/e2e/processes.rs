//! What an app's process is given, and how it is started, restarted and ended.

use std::os::unix::fs::{PermissionsExt, symlink};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::harness::{Service, Setup, Tidegate, body, documents, eventually, is_alive, request, testapp};

const STOPPED: &str = "serving.knative.dev/stopped";

/// Runs a shell script, in which `$0` is the test app.
fn script(name: &str, script: &str) -> Service {
    Service::new(name).container("command", json!(["sh", "-c", script.replace('$', "$$"), testapp()]))
}

/// An app with one child in its process group and another that has left the group, as a daemon does.
fn app_with_children(name: &str) -> Service {
    script(name, "(setsid sleep 3600 &); exec $0").env("APP_SPAWN_CHILD", 1).scaling("min-scale", 1)
}

async fn start_app_with_children(name: &str) -> Tidegate {
    let tidegate = Tidegate::start(app_with_children(name)).await;
    tidegate.wait_ready(name).await;
    tidegate.wait_processes(name, 3).await;
    tidegate
}

/// Crashes the app for the `nth` time. It waits until Tidegate has seen the exit, because a process that is
/// still exiting could accept the next request and then reset it.
async fn crash_shop(tidegate: &Tidegate, nth: usize) {
    assert_eq!(tidegate.send(request("POST", "shop", "/exit").body(body("")).unwrap()).await.status, 502);
    eventually("the crash", async || {
        (tidegate.logs().matches("; restarting it").count() == nth).then_some(())
    })
    .await;
}

fn secret(token: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: key}}\nstringData: {{TOKEN: {token}}}")
}

#[tokio::test]
async fn an_app_gets_its_port_its_names_and_its_configuration() {
    let service = Service::new("shop")
        .container("envFrom", json!([{"configMapRef": {"name": "look"}}, {"secretRef": {"name": "key"}}]))
        .env("BOTH", "$(COLOUR)-$(TOKEN)")
        .container("args", json!(["--port=$(PORT)", "$$(PORT)", "$(UNKNOWN)", "a b; echo `c`"]));
    let config_map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: look}\ndata: {COLOUR: red}";
    let tidegate = Tidegate::start(documents(&[&service, &config_map, &secret("hush-hush")])).await;
    tidegate.wait_ready("shop").await;

    let seen = tidegate.get("shop", "/").await.json();
    let env = |name: &str| seen["env"][name].as_str().unwrap();
    assert_eq!([env("K_SERVICE"), env("K_CONFIGURATION"), env("K_REVISION")], ["shop", "shop", "shop-00001"]);
    assert_eq!(env("BOTH"), "red-hush-hush");
    assert_eq!(
        seen["args"],
        json!([format!("--port={}", env("PORT")), "$(PORT)", "$(UNKNOWN)", "a b; echo `c`"])
    );
    // The state folder must not hold the Secret, in plain text or in base64.
    for file in std::fs::read_dir(tidegate.path(".tidegate")).unwrap().flatten() {
        let text = std::fs::read_to_string(file.path()).unwrap_or_default();
        assert!(!text.contains("hush-hush") && !text.contains("aHVzaC1odXNo"), "a Secret is in {file:?}");
    }
}

#[tokio::test]
async fn relative_paths_start_at_the_folder_of_the_yaml_file() {
    let tidegate = Setup::new().file("apps/data/note", "").start().await;
    symlink(testapp(), tidegate.path("apps/server")).unwrap();
    let relative = |name| Service::new(name).container("command", json!(["./server"]));
    tidegate.edit(documents(&[&relative("here"), &relative("there").container("workingDir", "data")])).await;
    for (name, folder) in [("here", "apps"), ("there", "apps/data")] {
        tidegate.wait_ready(name).await;
        assert_eq!(
            tidegate.get(name, "/").await.json()["cwd"],
            json!(tidegate.path(folder).canonicalize().unwrap())
        );
    }
}

#[tokio::test]
async fn output_is_prefixed_and_cannot_control_the_terminal() {
    let tidegate =
        Tidegate::start(script("loud", r"printf 'out\033[2J\rforged\n'; echo err >&2; exec $0")).await;
    let line = tidegate.wait_log("forged").await;
    assert!(line.contains(" [loud-00001-") && line.ends_with(r"] out\u{1b}[2J\rforged"), "{line:?}");
    assert!(tidegate.wait_log("] err").await.contains("[loud-00001-"));
}

#[tokio::test]
async fn each_way_of_failing_to_start_is_named_and_harms_no_other_app() {
    let tidegate = Setup::new().file("apps/plain", "").start().await;
    std::fs::set_permissions(tidegate.path("apps/plain"), PermissionsExt::from_mode(0o644)).unwrap();
    let command = |name, program| Service::new(name).container("command", json!([program]));
    tidegate
        .edit(documents(&[
            &script("crash", "echo no database; exit 3"),
            &command("absent", "no-such-program"),
            &command("plain", "./plain"),
            &Service::new("image").container("command", json!([])),
            &Service::new("folder").container("workingDir", "nowhere"),
            &Service::new("nul").env("A", "a\0b"),
            &Service::new("good"),
        ]))
        .await;
    for (name, reason, hint) in [
        ("crash", "ExitCode3", "no database"),
        ("absent", "ContainerMissing", "\"no-such-program\" was not found"),
        ("plain", "ExitCode126", "Permission denied"),
        ("image", "ContainerMissing", "Give the container a `command`"),
        ("folder", "CreateContainerConfigError", "nowhere does not exist"),
        ("nul", "ExitCode126", "nul byte"),
    ] {
        let ready = tidegate.wait_condition("Revision", &format!("{name}-00001"), "Ready", "False").await;
        assert!(ready["reason"] == reason && ready["message"].as_str().unwrap().contains(hint), "{ready}");
        tidegate.wait_log(hint).await;
    }
    tidegate.wait_ready("good").await;
    assert_eq!(tidegate.get("good", "/").await.status, 200);
}

#[tokio::test]
async fn a_wake_without_its_secret_is_refused_and_recovers_once_it_is_there() {
    let service = Service::new("shop").asleep().container("envFrom", json!([{"secretRef": {"name": "key"}}]));
    let tidegate = Tidegate::start(&service).await;
    tidegate.wait_ready("shop").await;
    let refused = tidegate.get("shop", "/").await;
    assert_eq!((refused.status.as_u16(), refused.header("tidegate-reason")), (503, Some("StartFailed")));
    tidegate.wait_log("Secret \"key\" not found").await;

    tidegate.edit(documents(&[&service, &secret("t")])).await;
    let served = eventually("recovery", async || {
        Some(tidegate.get("shop", "/").await).filter(|reply| reply.status == 200)
    })
    .await;
    assert_eq!(served.json()["env"]["K_REVISION"], "shop-00001");
}

#[tokio::test]
async fn a_crash_ends_the_apps_descendants_and_the_app_is_restarted() {
    let tidegate = start_app_with_children("shop").await;
    let before = tidegate.processes("shop");
    // The gateway could retry a GET, which would end the restarted app too.
    let exit = request("POST", "shop", "/exit?code=7").body(body("")).unwrap();
    assert_eq!(tidegate.send(exit).await.status, 502);
    tidegate.wait_log("exited with code 7; restarting it").await;
    assert!(!before.iter().any(|&pid| is_alive(pid)));
    assert_eq!(tidegate.get("shop", "/").await.status, 200);
}

#[tokio::test]
async fn an_app_that_keeps_crashing_after_readiness_is_failing_and_refuses_callers_in_a_long_back_off() {
    let service =
        script("shop", "$0; echo out of cheese; exit 3").scaling("min-scale", 1).scaling("max-scale", 1);
    let tidegate = Tidegate::start(service).await;
    tidegate.wait_ready("shop").await;
    // The back-off doubles from 0.1 s, so it is 12.8 s after the eighth crash. Until then callers are held.
    for crash in 1..=8 {
        assert_eq!(tidegate.get("shop", "/").await.status, 200, "before crash {crash}");
        crash_shop(&tidegate, crash).await;
    }
    let refused = tidegate.get("shop", "/").await;
    assert_eq!((refused.verdict(), refused.header("retry-after")), ((503, "StartFailed"), Some("10")));
    let parts =
        ["is failing", "exited with code 3, and has had 7 restarts", "out of cheese", "requests are refused"];
    eventually("`why` to explain the crash loop", async || {
        let why = tidegate.command("why shop").await.unwrap();
        parts.iter().all(|part| why.contains(part)).then_some(())
    })
    .await;

    eventually("the restart", async || (tidegate.get("shop", "/").await.status == 200).then_some(())).await;
    tidegate.wait_ready("shop").await;
}

#[tokio::test]
async fn an_app_whose_restarts_never_get_ready_refuses_the_caller_that_it_held() {
    let once = script("shop", "[ -e ran ] && { echo no database; exit 4; }; touch ran; exec $0");
    let tidegate = Tidegate::start(once.scaling("min-scale", 1).scaling("max-scale", 1)).await;
    tidegate.wait_ready("shop").await;
    crash_shop(&tidegate, 1).await;
    assert_eq!(tidegate.get("shop", "/").await.verdict(), (503, "StartFailed"));
    let message =
        "exited with code 4 before it was ready, and has had 5 restarts.\\nIts last output:\\nno database";
    tidegate.wait_object("Revision", "shop-00001", |revision| revision.to_string().contains(message)).await;
}

#[tokio::test]
async fn nothing_outlives_a_kill_of_tidegate() {
    let mut tidegate = start_app_with_children("shop").await;
    tidegate.stop(Signal::SIGKILL).await;
    eventually("every process to end", async || tidegate.all_processes().is_empty().then_some(())).await;
}

#[tokio::test]
async fn an_app_whose_keeper_is_killed_is_replaced() {
    let tidegate = Tidegate::start(Service::new("shop").scaling("min-scale", 1)).await;
    tidegate.wait_ready("shop").await;
    let app = tidegate.wait_processes("shop", 1).await[0];
    let keeper =
        tidegate.all_processes().into_iter().find(|pid| ![app, tidegate.pid()].contains(pid)).unwrap();
    kill(Pid::from_raw(keeper), Signal::SIGKILL).unwrap();
    eventually("the old app to end", async || (!is_alive(app)).then_some(())).await;
    assert_eq!(tidegate.get("shop", "/").await.status, 200);
}

#[tokio::test]
async fn an_app_that_ignores_sigterm_is_killed_with_its_descendants() {
    let ignores_sigterm = app_with_children("shop").env("APP_IGNORE_SIGTERM", 1).spec("timeoutSeconds", 2);
    let tidegate = Tidegate::start(&ignores_sigterm).await;
    tidegate.wait_ready("shop").await;
    tidegate.edit(ignores_sigterm.annotation(STOPPED, true)).await;
    tidegate.wait_log("ignoring SIGTERM").await;
    tidegate.wait_log("was killed, because it was still running").await;
    assert!(tidegate.processes("shop").is_empty());
}

#[tokio::test]
async fn an_app_behind_a_wrapper_script_has_time_to_handle_sigterm() {
    let inner = "trap 'sleep 0.3; touch tidied; exit' TERM; $0 & wait";
    let mut tidegate =
        Tidegate::start(script("shop", &format!("({inner}); true")).scaling("min-scale", 1)).await;
    tidegate.wait_ready("shop").await;
    assert!(tidegate.stop(Signal::SIGTERM).await.success());
    assert!(tidegate.path("apps/tidied").exists());
}

#[tokio::test]
async fn fields_that_need_a_cluster_get_a_warning_and_the_app_still_serves() {
    let mut service = Service::new("shop")
        .spec("volumes", json!([{"name": "v", "emptyDir": {}}]))
        .container("volumeMounts", json!([{"name": "v", "mountPath": "/v"}]))
        .container("ports", json!([{"containerPort": 8080}]));
    service.0["spec"]["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"image": "side"}));
    let tidegate = Tidegate::start(service).await;
    tidegate.wait_ready("shop").await;
    for field in ["volumes:", "containers[0].volumeMounts:", "containers[1]:"] {
        assert!(
            tidegate.wait_log(&format!("warning: spec.template.spec.{field}")).await.contains("app.yaml:")
        );
    }
    assert_eq!(tidegate.get("shop", "/").await.status, 200);
}
