//! The leader's calls to the agents, which tell it how much memory each dozing pod has freed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher;
use kube::{Api, Client};
use parking_lot::Mutex;
use tidegate_api::Key;
use tidegate_core::{Observation, Paging};
use tidegate_proto::EndpointId;
use tidegate_scaler::Observer;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::agent::AGENT_REPORT_PATH;
use super::record::DOZING;
use crate::informer::{self, Change};

const AGENTS: &str = "app.kubernetes.io/name=tidegate-agent";
const INTERVAL: Duration = Duration::from_secs(2);
/// An agent's last report stands for this long. Its restart then does not make every dozing pod of its node ask for
/// its memory back.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

type Report = BTreeMap<EndpointId, Paging>;
/// Something about each pod of a watch, with the name of its node.
type ByPod<T> = Mutex<BTreeMap<Key, (String, T)>>;

/// Keeps the engine informed for as long as this scaler leads. It never returns.
pub(crate) async fn collect_agent_reports(
    client: Client,
    namespace: String,
    observer: Observer,
    mut leading: watch::Receiver<bool>,
) {
    while leading.wait_for(|leads| *leads).await.is_ok() {
        let (dozing, agents) = (ByPod::default(), ByPod::default());
        let uid = |pod: &Pod| pod.metadata.uid.as_deref().map(EndpointId::new);
        // Only pods of Tidegate's own namespace are believed, since any tenant can give a pod the agents' label.
        let own_pods = Api::namespaced(client.clone(), &namespace);
        tokio::select! {
            () = watch_pods("dozing pods", Api::all(client.clone()), DOZING, &dozing, uid) => {}
            () = watch_pods("the agents", own_pods, AGENTS, &agents, admin_address) => {}
            () = poll(&dozing, &agents, &observer) => {}
            () = async { drop(leading.wait_for(|leads| !leads).await) } => {}
        }
        observer.observe(Observation::Paging(Report::new()));
    }
    std::future::pending().await
}

async fn watch_pods<T>(
    what: &str,
    api: Api<Pod>,
    label: &str,
    found: &ByPod<T>,
    read: impl Fn(&Pod) -> Option<T>,
) {
    informer::run(what, api, watcher::Config::default().labels(label), |change| match change {
        Change::Put(pod) => {
            let (key, node) =
                (Key::from_meta(&pod.metadata), pod.spec.as_ref().and_then(|spec| spec.node_name.clone()));
            match node.zip(read(&pod)) {
                Some(entry) => found.lock().insert(key, entry),
                None => found.lock().remove(&key),
            };
        }
        Change::Gone(key) => drop(found.lock().remove(&key)),
        Change::Listed => {}
    })
    .await;
}

fn admin_address(agent: &Pod) -> Option<SocketAddr> {
    let ip = agent.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    let mut ports =
        agent.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let port = ports.find(|port| port.name.as_deref() == Some("admin"))?.container_port.try_into().ok()?;
    agent.metadata.deletion_timestamp.is_none().then_some(SocketAddr::new(ip, port))
}

async fn poll(dozing: &ByPod<EndpointId>, agents: &ByPod<SocketAddr>, observer: &Observer) {
    // The agents speak plain HTTP, and loading the system's CA certificates would fail where there are none.
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(INTERVAL).build();
    // Each node's last report, and when that came or else when its agent was first asked.
    let mut reports = BTreeMap::<String, (Instant, Report)>::new();
    let mut observed = Report::new();
    loop {
        sleep(INTERVAL).await;
        let dozing = Vec::from_iter(dozing.lock().values().cloned());
        let nodes = BTreeSet::from_iter(dozing.iter().map(|(node, _)| node));
        reports.retain(|node, _| nodes.contains(node));
        let agents = Vec::from_iter(agents.lock().values().filter(|(node, _)| nodes.contains(node)).cloned());
        let answers =
            join_all(agents.iter().map(async |(_, address)| fetch(http.as_ref().ok()?, *address).await));
        for ((node, _), answer) in agents.iter().zip(answers.await) {
            let last = reports.entry(node.clone()).or_insert_with(|| (Instant::now(), Report::new()));
            if let Some(report) = answer {
                *last = (Instant::now(), report);
            }
        }
        let paging = dozing.iter().filter_map(|(node, id)| {
            let report = reports.get(node).filter(|(at, _)| at.elapsed() < GIVE_UP_AFTER);
            let paging = report.map_or(Some(&Paging::NoAgent), |(_, report)| report.get(id));
            Some((id.clone(), paging?.clone()))
        });
        let paging = Report::from_iter(paging);
        if paging != observed {
            observer.observe(Observation::Paging(paging.clone()));
            observed = paging;
        }
    }
}

async fn fetch(http: &reqwest::Client, agent: SocketAddr) -> Option<Report> {
    let body = async { http.get(format!("http://{agent}{AGENT_REPORT_PATH}")).send().await?.bytes().await };
    let body = body.await.inspect_err(|error| tracing::debug!(%agent, %error, "an agent does not answer"));
    serde_json::from_slice(&body.ok()?).ok()
}
