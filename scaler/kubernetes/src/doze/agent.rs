//! `tidegate agent`, which pages out the dozing pods of one node.
//!
//! It may only list and watch pods. So it writes its results nowhere, and the leader asks for them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::runtime::watcher;
use tidegate_core::{Obstacle, Paging};
use tidegate_pager::{Pager, Target, Targets, find_pod_cgroup};
use tidegate_proto::EndpointId;
use tokio::sync::watch;

use super::record::{DOZING, Record};
use crate::informer::{self, Change};

/// Where an agent's admin port serves its [`Agent::report`], as JSON.
pub const AGENT_REPORT_PATH: &str = "/paging.json";

/// The agent of one node.
pub struct Agent {
    node: String,
    cgroup_root: PathBuf,
    targets: watch::Sender<Targets>,
    pager: Pager,
}

impl Agent {
    /// An agent that finds the node's cgroups under `cgroup_root`, and pages out at most `bytes_per_second`.
    pub fn new(node: String, cgroup_root: PathBuf, bytes_per_second: u64) -> Self {
        let (targets, watched) = watch::channel(Targets::new());
        Self { node, cgroup_root, targets, pager: Pager::new(watched, bytes_per_second) }
    }

    /// What has come of each dozing pod, by its UID.
    pub fn report(&self) -> watch::Receiver<BTreeMap<EndpointId, Paging>> {
        self.pager.report()
    }

    /// Runs until it is dropped. It is boxed for the same reason as the scaler's start.
    pub fn run(self) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(async move {
            let client =
                kube::Config::infer().await.map_err(kube::Error::InferConfig).and_then(informer::client);
            let client = client.map_err(|error| {
                io::Error::other(format!(
                    "cannot find a cluster: {error}; run this in a pod, as the chart does"
                ))
            })?;
            if let Err(obstacle) = Pager::check_swap() {
                tracing::warn!(node = self.node, "{}", obstacle.message);
            }
            let dozing =
                watcher::Config::default().labels(DOZING).fields(&format!("spec.nodeName={}", self.node));
            let mut by_name = BTreeMap::new();
            let watch_pods =
                informer::run("the node's dozing pods", Api::<Pod>::all(client), dozing, |change| {
                    match change {
                        Change::Put(pod) => {
                            by_name.insert(
                                tidegate_api::Key::from_meta(&pod.metadata),
                                target(&pod, &self.cgroup_root),
                            );
                        }
                        Change::Gone(key) => drop(by_name.remove(&key)),
                        Change::Listed => {}
                    }
                    self.targets.send_replace(by_name.values().flatten().cloned().collect());
                });
            tokio::select! {
                () = watch_pods => Ok(()),
                ended = self.pager.run() => ended,
            }
        })
    }
}

/// A pod that is being deleted is left alone, since it needs its memory to shut down.
fn target(pod: &Pod, cgroup_root: &Path) -> Option<(EndpointId, Target)> {
    let doze = Record::stored(&pod.metadata)?.doze.filter(|_| pod.metadata.deletion_timestamp.is_none())?;
    let uid = pod.metadata.uid.as_deref()?;
    let cgroup = find_pod_cgroup(cgroup_root, uid).ok_or_else(|| {
        let message = "The agent cannot find the pod's cgroup, so dozing frees no memory. Set the chart's \
                       agent.cgroupPath to the folder of the node that holds kubepods.";
        Obstacle::new("NoCgroup", message)
    });
    Some((EndpointId::new(uid), Target::new(doze.since, cgroup)))
}
