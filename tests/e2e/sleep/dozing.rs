//! `tidegate.dev/sleep: doze`, with local processes.

use std::fs;
use std::net::SocketAddr;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{put, sleepy};
use crate::edge::send;
use crate::harness::{Browser, Service, SwapFile, Tidegate, documents, eventually, mebibytes_in, request};

fn dozing(name: &str) -> Service {
    sleepy(name).template_annotation("tidegate.dev/sleep", "doze")
}

#[tokio::test]
async fn the_process_stays_through_its_doze_and_a_stop_removes_it() {
    let app = dozing("app").annotation("tidegate.dev/no-wake-paths", "/healthz");
    let tidegate = Tidegate::start(app).await.routed().await;
    let pid = tidegate.get("app", "/stats").await.json()["pid"].take();
    tidegate.wait_why("app", "app is dozing").await;
    tidegate.wait_condition("Revision", "app-00001", "Dozing", "True").await;
    assert!(tidegate.command("status").await.unwrap().contains("dozing"));
    assert_eq!(tidegate.metric("tidegate_dozing_pods", &[("service", "app")]).await, 1.0);
    assert_eq!(tidegate.send(put("/healthz")).await.verdict(), (200, ""));

    assert_eq!(tidegate.get("app", "/stats").await.json()["pid"], pid);
    tidegate.wait_log("app-00001 wakes from its doze").await;
    eventually("a second doze", async || {
        (tidegate.logs().matches("app-00001 dozes").count() == 2).then_some(())
    })
    .await;
    assert_eq!(tidegate.logs().matches("wakes from its doze").count(), 1);
    tidegate.command("stop app --wait").await.unwrap();
    tidegate.wait_processes("app", 0).await;
}

#[tokio::test]
async fn after_doze_for_it_goes_to_zero_and_wakes_from_there() {
    let app = dozing("app").template_annotation("tidegate.dev/doze-for", "2s");
    let tidegate = Tidegate::start(app).await.routed().await;
    let first = tidegate.get("app", "/stats").await.json()["pid"].take();
    tidegate.wait_log("app-00001 dozes").await;
    tidegate.wait_processes("app", 0).await;
    assert_ne!(tidegate.get("app", "/stats").await.json()["pid"], first);
}

#[tokio::test]
async fn the_dozing_example_dozes() {
    let tidegate = Tidegate::start(include_str!("../../../conf/examples/dozing.yaml")).await.routed().await;
    tidegate.wait_why("notes", "notes is dozing").await;
    assert_eq!(tidegate.get("notes", "/").await.status, 200);
}

#[tokio::test]
#[ignore = "needs root, to make a swap file, and chromium on PATH"]
async fn a_dozing_process_is_paged_out_again_and_again_and_no_other_is() {
    let (lacks_swap, ballast) =
        (!SwapFile::machine_has_swap(), |app: Service| app.env("APP_BALLAST_MIB", 100));
    let app = ballast(dozing("app"));
    let other = ballast(Service::new("other").scaling("min-scale", 1));
    let tidegate = Tidegate::start(documents(&[&app, &other])).await.routed().await;
    let pid = async |name| tidegate.get(name, "/stats").await.json()["pid"].take();
    let (app, other) = (pid("app").await, pid("other").await);
    let port = tidegate.get("app", "/stats").await.json()["port"].as_str().unwrap().parse().unwrap();
    let memory =
        |pid, field| mebibytes_in(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), field);
    if lacks_swap {
        assert!(tidegate.wait_log("has no swap").await.contains("WARN"));
        tidegate.wait_why("app", "has no swap").await;
    }

    let _swap = SwapFile::new();
    for _ in 0..2 {
        eventually("the pages to go", async || (memory(&app, "VmSwap") >= 85).then_some(())).await;
        let freed = async || tidegate.metric("tidegate_freed_memory_bytes", &[]).await / f64::from(1 << 20);
        eventually("the cgroup to shrink", async || (freed().await >= 85.0).then_some(())).await;
        // A direct call reads all of its memory without waking it, as a garbage collector does. Tidegate is paused, or
        // it could page the memory out again before that has been measured.
        tidegate.signal(Signal::SIGSTOP);
        let reply =
            send(SocketAddr::from(([127, 0, 0, 1], port)), request("GET", "127.0.0.1", "/ballast")).await;
        assert_eq!(reply.json(), true);
        assert!(memory(&app, "RssAnon") >= 95);
        tidegate.signal(Signal::SIGCONT);
    }
    assert_eq!(memory(&other, "VmSwap"), 0);
    tidegate.wait_why("app", "MiB of its memory is freed").await;
    assert!(tidegate.command("status").await.unwrap().contains("FREED"));

    let mut browser = Browser::start().await;
    browser.call("Page.navigate", json!({"url": format!("http://{}/", tidegate.admin_address)})).await;
    browser
        .wait_for(r"/1 dozing: \d\d+ MiB freed[^]*dozing[^]*\d\d MiB freed/.test(document.body.innerText)")
        .await;
    browser.assert_legible("dashboard-dozing", 1280).await;
}
