//! Connections that are forwarded as TCP: TCPRoute, TLSRoute and `ssl-passthrough`.

mod access;
mod forwarding;
mod sleep;
mod tls;

use std::fmt::Display;
use std::net::SocketAddr;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::edge::gateway_api::wait_route_reason;
use crate::edge::{assert_asleep, serve, service_at};
use crate::harness::{
    Service, Setup, TcpSession, Tidegate, documents, eventually, free_port, gateway_with, plugin, soon,
    tcp_route, with_plugins,
};

/// A Knative Service that sleeps until its first connection, and greets with its name.
fn tcp_app(name: &str) -> Service {
    Service::new(name).asleep().env("APP_TCP", name)
}

/// Serves the documents beside a Gateway with a TCP listener of each name, and waits for the routes of those names.
async fn behind_listeners<const N: usize>(
    setup: Setup,
    names: [&str; N],
    parts: &[&dyn Display],
) -> (Tidegate, [SocketAddr; N]) {
    let addresses = names.map(|_| free_port());
    let listeners = names.iter().zip(addresses);
    let listeners =
        listeners.map(|(name, address)| json!({"name": name, "port": address.port(), "protocol": "TCP"}));
    let tidegate = serve(setup.file("apps/gateway.yaml", gateway_with(listeners.collect())), parts).await;
    for (name, address) in names.into_iter().zip(addresses) {
        wait_route_reason(&tidegate, "TCPRoute", name, "Accepted", "Accepted").await;
        wait_listening(address).await;
    }
    (tidegate, addresses)
}

/// A connection would wake the app, so this asks the kernel.
async fn wait_listening(address: SocketAddr) {
    let entry = format!("0100007F:{:04X} 00000000:0000 0A", address.port());
    let is_listed = || std::fs::read_to_string("/proc/net/tcp").unwrap().contains(&entry);
    eventually("the listener", async || is_listed().then_some(())).await;
}

/// A server whose connections the test accepts itself, and the Kubernetes Service `name` for it.
async fn server(name: &str) -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let service = service_at(name, listener.local_addr().unwrap());
    (listener, service)
}

async fn accept(listener: &TcpListener) -> TcpStream {
    soon("a connection", listener.accept()).await.unwrap().0
}

/// Asserts that a connection is reset, and that the gateway counts this reason for it.
async fn assert_refused(tidegate: &Tidegate, address: SocketAddr, reason: &str) {
    let refusals = async || tidegate.metric("tidegate_refusals_total", &[("reason", reason)]).await;
    let before = refusals().await;
    let error = TcpSession::connect(address).await.err().expect("the app has greeted");
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    assert_eq!(refusals().await, before + 1.0, "{reason}");
}
