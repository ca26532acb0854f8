//! Watches Tidegate's own pods: which of them run a gateway, and at which addresses their scalers listen.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::ListParams;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use tidegate_core::{GatewayId, Observation};
use tidegate_scaler::Observer;
use tokio::sync::watch;

use crate::informer::{self, Change};

const SELECTOR: &str = "app.kubernetes.io/name=tidegate";

/// The address of each pod, by name.
pub(crate) type Addresses = BTreeMap<String, IpAddr>;

/// Keeps the engine's list of gateways up to date, with a copy in `watched`. Returns after the first listing.
pub(crate) async fn start_watch(
    client: &Client,
    namespace: &str,
    observer: &Observer,
    watched: watch::Sender<BTreeSet<GatewayId>>,
) -> watch::Receiver<Addresses> {
    let (known, addresses) = watch::channel(Addresses::new());
    let observer = observer.clone();
    let mut gateways = BTreeMap::new();
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    let ours = watcher::Config::default().labels(SELECTOR);
    informer::start("Tidegate's pods", api, ours, move |change| {
        let (name, status) = match change {
            Change::Put(pod) => (pod.name_any(), pod.status.unwrap_or_default()),
            Change::Gone(key) => (key.name, PodStatus::default()),
            Change::Listed => return,
        };
        known.send_modify(|known| {
            known.remove(&name);
            if let Some(ip) = status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()) {
                known.insert(name.clone(), ip);
            }
        });
        let id = GatewayId(name);
        if runs_gateway(&status) {
            gateways.insert(id, is_ready(&status));
        } else {
            gateways.remove(&id);
        }
        observer.observe(Observation::Gateways(gateways.clone()));
        watched.send_replace(gateways.keys().cloned().collect());
    })
    .await;
    addresses
}

/// The gateways that run, read from the API server and not from the watch.
pub(crate) async fn list(api: &Api<Pod>) -> kube::Result<BTreeSet<GatewayId>> {
    let pods = api.list(&ListParams::default().labels(SELECTOR)).await?;
    let running = pods.iter().filter(|pod| pod.status.as_ref().is_some_and(runs_gateway));
    Ok(running.map(|pod| GatewayId(pod.name_any())).collect())
}

/// A pod that is terminating still counts, until its gateway has finished its requests and exited.
fn runs_gateway(status: &PodStatus) -> bool {
    let gateway = status.container_statuses.iter().flatten().find(|container| container.name == "gateway");
    gateway.and_then(|gateway| gateway.state.as_ref()).is_some_and(|state| state.running.is_some())
}

fn is_ready(status: &PodStatus) -> bool {
    status
        .conditions
        .iter()
        .flatten()
        .any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
