//! Tidegate's own pods.

use std::net::{IpAddr, SocketAddr};

use super::{Reply, SYSTEM_NAMESPACE, body, eventually, kubectl, open, request, system_object};

pub const GATEWAY_ADMIN_PORT: u16 = 9090;
pub const SCALER_ADMIN_PORT: u16 = 9091;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: String,
    pub ip: IpAddr,
}

impl Pod {
    /// Its public listener, which bypasses the Kubernetes Service.
    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.ip, 8080)
    }

    /// The future borrows nothing, so it can be spawned.
    pub fn get(&self, host: &str, path: &str) -> impl Future<Output = Reply> + use<> {
        let response = open(self.address(), request("GET", host, path).body(body("")).unwrap());
        async move { Reply::read(response.await.unwrap()).await }
    }

    /// The sum of a metric's series on one of the pod's admin ports, or `None` if that port does not answer.
    pub async fn metric(&self, port: u16, name: &str) -> Option<f64> {
        let scrape = request("GET", "admin.local", "/metrics").body(body("")).unwrap();
        let address = SocketAddr::new(self.ip, port);
        tokio::net::TcpStream::connect(address).await.ok()?;
        let text = Reply::read(open(address, scrape).await.ok()?).await.text();
        let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        series.map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    pub async fn wait_metric(&self, port: u16, name: &str, value: f64) {
        eventually(name, async || (self.metric(port, name).await == Some(value)).then_some(())).await;
    }
}

/// The ready pods, once there are this many and no others.
pub async fn wait_gateways(count: usize) -> Vec<Pod> {
    eventually("the gateways to settle", async || {
        let list =
            kubectl(&format!("-n {SYSTEM_NAMESPACE} get pods -l app.kubernetes.io/name=tidegate -o json"))
                .await
                .json();
        let pods = list["items"].as_array()?.iter().map(|pod| {
            let serves = super::condition(pod, "Ready")["status"] == "True"
                && pod["metadata"]["deletionTimestamp"].is_null();
            let ip = pod["status"]["podIP"].as_str().filter(|_| serves)?.parse().ok()?;
            Some(Pod { name: pod["metadata"]["name"].as_str()?.to_owned(), ip })
        });
        pods.collect::<Option<Vec<_>>>().filter(|pods| pods.len() == count)
    })
    .await
}

/// The pod that holds the Lease, once its metrics say that it leads, and one of the other pods.
pub async fn wait_leader_and_follower(pods: &[Pod]) -> (Pod, Pod) {
    eventually("a leader", async || {
        let lease = system_object("lease/tidegate").await;
        let leads = |pod: &&Pod| lease["spec"]["holderIdentity"] == *pod.name;
        let (leader, follower) = (pods.iter().find(leads)?, pods.iter().find(|pod| !leads(pod))?);
        (leader.metric(SCALER_ADMIN_PORT, "tidegate_scaler_leading").await == Some(1.0))
            .then(|| (leader.clone(), follower.clone()))
    })
    .await
}
