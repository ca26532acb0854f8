//! Connections that are forwarded as TCP, through `tcp-ports` and through a TCPRoute.

mod ports;
mod real_servers;

use std::net::SocketAddr;

use serde_json::Value;

use crate::harness::{Namespace, SYSTEM_NAMESPACE, eventually, kubectl};

impl Namespace {
    /// The address to which the `-tidegate` name of a Service with `tcp-ports` leads.
    async fn tcp_address(&self, service: &str, port: u16) -> SocketAddr {
        let leads_to_proxy = |alias: &Value| alias["spec"]["externalName"].to_string().contains("tcp-");
        let alias = self.wait_for(&format!("service/{service}-tidegate"), leads_to_proxy).await;
        let proxy = alias["spec"]["externalName"].as_str().unwrap().split('.').next().unwrap();
        let ip =
            kubectl(&format!("-n {SYSTEM_NAMESPACE} get service {proxy} -o jsonpath={{.spec.clusterIP}}"))
                .await
                .text();
        wait_routed(SocketAddr::new(ip.parse().unwrap(), port)).await
    }
}

/// Waits until kube-proxy leads the address to gateways that listen.
async fn wait_routed(address: SocketAddr) -> SocketAddr {
    eventually("kube-proxy", async || {
        for _ in 0..5 {
            let connect = tokio::net::TcpStream::connect(address);
            tokio::time::timeout(std::time::Duration::from_millis(500), connect).await.ok()?.ok()?;
        }
        Some(address)
    })
    .await
}
