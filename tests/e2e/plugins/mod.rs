//! The Plugin resource: every type on every kind of route, references, order, back ends and the default plugins.

mod backends;
mod defaults;
mod every_route;
mod model_router;
mod order;
mod references;
mod types;

use std::fmt::Display;
use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::request::Builder;
use serde_json::{Value, json};

use crate::harness::{Reply, Service, Setup, body, documents, eventually, free_port, gateway_object, open};

/// The user `ada`, with the password in [`signed_in`].
const USERS: &str = "ada:$apr1$e/erVzSE$.OVKyWAFxnWlxmCSi0IJ0.\n";

/// A run that takes the client's address from `X-Forwarded-For`.
fn setup() -> Setup {
    Setup::new().settings("trusted-proxies: 127.0.0.1")
}

fn yaml(objects: &[Value]) -> String {
    documents(&Vec::from_iter(objects.iter().map(|object| object as &dyn Display)))
}

/// A Knative Service that sleeps until its first request.
fn app(name: &str) -> Value {
    Service::new(name).asleep().0
}

fn users(file: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "users"}, "stringData": {"auth": file}})
}

/// The Plugin `staff`, which admits the users in the Secret `users`.
fn staff() -> Value {
    crate::harness::plugin("staff", "basic-auth", json!({"secretRef": {"name": "users"}}))
}

/// A Plugin that adds its own name to the header `X-Trail` of each request.
fn trail(name: &str) -> Value {
    crate::harness::plugin(name, "headers", json!({"request": {"add": [{"name": "X-Trail", "value": name}]}}))
}

/// The names of the [`trail`] Plugins that ran on the request, in order.
fn trail_of(reply: &Reply) -> String {
    reply.json()["headers"]["x-trail"]
        .as_str()
        .unwrap_or_default()
        .replace(',', " ")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

fn signed_in(request: Builder) -> Builder {
    request
        .header("authorization", format!("Basic {}", BASE64_STANDARD.encode("ada:a tide of twenty letters")))
}

/// A Kubernetes Service with port 80, and the EndpointSlice that leads it to `address`.
fn kube_service(name: &str, address: SocketAddr) -> [Value; 2] {
    [
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}}),
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"port": address.port()}],
            "endpoints": [{"addresses": [address.ip()]}],
        }),
    ]
}

/// A Gateway with one listener, and the address of that listener.
fn gateway(name: &str) -> (Value, SocketAddr) {
    let address = free_port();
    let listener = json!({"name": "http", "port": address.port(), "protocol": "HTTP"});
    (
        gateway_object("Gateway", name, json!({"gatewayClassName": "tidegate", "listeners": [listener]})),
        address,
    )
}

fn extension_ref(name: &str) -> Value {
    json!({"type": "ExtensionRef", "extensionRef": {"group": "tidegate.dev", "kind": "Plugin", "name": name}})
}

fn backend_refs(name: &str) -> Value {
    json!([{"name": name, "port": 80}])
}

async fn send(address: SocketAddr, request: Builder) -> Reply {
    Reply::read(open(address, request.body(body("")).unwrap()).await.unwrap()).await
}

/// Repeats the request until its reply is as wanted, since an edit takes a moment to reach the gateway.
async fn wait_reply(
    address: SocketAddr,
    request: impl Fn() -> Builder,
    is_wanted: impl Fn(&Reply) -> bool,
) -> Reply {
    let example = request().body(()).unwrap();
    eventually(&format!("the reply to {} {:?}", example.uri(), example.headers()), async || {
        tokio::net::TcpStream::connect(address).await.ok()?;
        Some(send(address, request()).await).filter(&is_wanted)
    })
    .await
}

async fn wait_status(address: SocketAddr, status: u16, request: impl Fn() -> Builder) -> Reply {
    wait_reply(address, request, |reply| reply.status == status).await
}
