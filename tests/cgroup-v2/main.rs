//! Paging under cgroup v2, through the real binary. `tests/cgroup-v2/run` starts a machine for these tests, which has
//! swap and in which they are root; plain `cargo test` does not run them.

#![cfg(test)]

mod agent;
#[path = "../e2e/harness/mod.rs"]
mod harness;

use std::fs;

use self::harness::{Service, Setup, eventually, mebibytes_in};

const BALLAST_MIB: u64 = 64;

/// A field of the process's status, such as `VmSwap`, in mebibytes.
fn memory(pid: u64, field: &str) -> u64 {
    mebibytes_in(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), field)
}

fn dozing_app() -> Service {
    (Service::new("app").env("APP_BALLAST_MIB", BALLAST_MIB))
        .template_annotation("tidegate.dev/sleep", "doze")
        .template_annotation("tidegate.dev/idle-timeout", "3s")
}

#[tokio::test]
async fn run_pages_its_apps_out_in_a_cgroup_of_its_own() {
    let own = "mkdir /sys/fs/cgroup/own; echo $$ >/sys/fs/cgroup/own/cgroup.procs";
    let tidegate = Setup::new().app(dozing_app()).shell(own).start().await;
    tidegate.wait_ready("app").await;
    let pid = tidegate.get("app", "/stats").await.json()["pid"].as_u64().unwrap();
    let freed = async || tidegate.metric("tidegate_freed_memory_bytes", &[]).await as u64 >> 20;
    eventually("the cgroup to shrink", async || (freed().await >= BALLAST_MIB * 85 / 100).then_some(()))
        .await;
    assert!(memory(pid, "VmSwap") >= BALLAST_MIB * 85 / 100);
    assert_eq!(tidegate.get("app", "/ballast").await.json(), true);
}

#[tokio::test]
async fn run_says_so_in_a_cgroup_that_it_shares() {
    let shared = "mkdir /sys/fs/cgroup/shared; echo $$ >/sys/fs/cgroup/shared/cgroup.procs; sleep 600 & true";
    let tidegate = Setup::new().app(dozing_app()).shell(shared).start().await;
    assert!(tidegate.wait_log("cannot make a cgroup for the app").await.contains("Delegate=yes"));
    assert_eq!(tidegate.get("app", "/ballast").await.json(), true);
}
