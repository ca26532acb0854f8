//! Faults that need access to the node: signals to its processes, and dropped packets. A guard ends the fault when
//! it is dropped.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::Pod;

/// A process of the built-in cluster.
pub struct Process(Pid);

pub struct Paused(Pid);

pub struct PacketDrop(String);

impl Process {
    /// The scaler itself, not its supervisor.
    pub fn scaler(pod: &Pod) -> Self {
        Self::in_pod(pod, "scaler", true)
    }

    pub fn gateway(pod: &Pod) -> Self {
        Self::in_pod(pod, "gateway", false)
    }

    /// Its working directory distinguishes it from any other API server on this machine.
    pub fn api_server() -> Self {
        let kubeconfig = std::env::var("TIDEGATE_TEST_KUBECONFIG").unwrap();
        let state = Path::new(&kubeconfig).parent().unwrap();
        Self::find_one(|process| {
            proc_file_has(process, "cmdline", "kube-apiserver")
                && process.join("cwd").read_link().is_ok_and(|cwd| cwd == state)
        })
    }

    pub fn kill(self) {
        kill(self.0, Signal::SIGKILL).unwrap();
    }

    pub fn pause(self) -> Paused {
        kill(self.0, Signal::SIGSTOP).unwrap();
        Paused(self.0)
    }

    fn in_pod(pod: &Pod, subcommand: &str, supervised: bool) -> Self {
        Self::find_one(|process| {
            proc_file_has(process, "cmdline", subcommand)
                && proc_file_has(process, "environ", &format!("HOSTNAME={}", pod.name))
                && proc_file_has(process, "environ", "TIDEGATE_SUPERVISED=1") == supervised
        })
    }

    fn find_one(wanted: impl Fn(&Path) -> bool) -> Self {
        let processes = fs::read_dir("/proc").unwrap().flatten().filter(|entry| wanted(&entry.path()));
        let pids: Vec<i32> = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        assert_eq!(pids.len(), 1, "{pids:?}");
        Self(Pid::from_raw(pids[0]))
    }
}

/// Whether a NUL-separated file in `/proc/PID`, such as `cmdline`, has this entry.
fn proc_file_has(process: &Path, list: &str, item: &str) -> bool {
    fs::read(process.join(list))
        .is_ok_and(|items| items.split(|&byte| byte == 0).any(|entry| entry == item.as_bytes()))
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}

impl PacketDrop {
    /// Drops packets between pods. The kubelet's probes do not pass through FORWARD, so the pods stay ready.
    pub fn between_pods(matching: String) -> Self {
        Self::by_rule(format!("FORWARD {matching}"))
    }

    /// Drops a pod's packets to the API server, which runs on the node itself.
    pub fn to_api_server(pod: &Pod) -> Self {
        Self::by_rule(format!("INPUT -s {} -p tcp --dport 6443", pod.ip))
    }

    fn by_rule(rule: String) -> Self {
        assert!(iptables("-I", &rule));
        Self(rule)
    }
}

impl Drop for PacketDrop {
    fn drop(&mut self) {
        iptables("-D", &self.0);
    }
}

/// The tests run in the cluster's own network namespace, so no rule outlives it.
fn iptables(verb: &str, rule: &str) -> bool {
    let rule = format!("--wait {verb} {rule} -j DROP");
    Command::new("iptables").args(rule.split(' ')).status().is_ok_and(|status| status.success())
}
