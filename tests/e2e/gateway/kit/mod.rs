//! What the gateway's tests need beyond the harness.

mod apps;
mod backpressure;
mod http2;
mod standalone;
mod traffic;
mod transports;
mod wire;

pub use apps::{App, StartGate};
pub use backpressure::{BlockedSender, MAX_BUFFERED};
pub use http2::{H2App, H2Client, read_all};
pub use standalone::{Standalone, endpoint, pool, route};
pub use traffic::{Client, GRPC, next_data, open_body, sha256, websocket};
pub use transports::{Proxy, Receiver, Sender, Transports, offered, test_each};
pub use wire::{Mock, Wire};

use crate::harness::{Reply, Tidegate, eventually};

impl Tidegate {
    /// Waits until the gateway has a route for every Service.
    pub async fn routed(self) -> Self {
        let stored = async || Some(self.names("Service")).filter(|names| !names.is_empty());
        for service in eventually("the Services", stored).await {
            self.wait_condition("Service", &service, "RoutesReady", "True").await;
        }
        self
    }

    pub async fn wait_metric(&self, name: &str, value: impl Into<f64>) {
        let value = value.into();
        let reached = async || (self.metric(name, &[]).await == value).then_some(());
        eventually(&format!("{name} to be {value}"), reached).await;
    }

    pub async fn wait_held(&self, count: u32) {
        self.wait_metric("tidegate_held_requests", count).await;
    }

    pub async fn wait_running(&self, count: u32) {
        self.wait_metric("tidegate_running_requests", count).await;
    }
}

impl Reply {
    /// The status and the `Tidegate-Reason`, which is empty in an app's answer.
    pub fn verdict(&self) -> (u16, &str) {
        (self.status.as_u16(), self.header("tidegate-reason").unwrap_or_default())
    }
}
