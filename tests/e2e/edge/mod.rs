//! Tidegate as the only ingress: TLS, Ingress, Gateway API and the limits at the edge.

pub mod access;
mod access_by_kind;
mod acme;
mod annotations;
mod clients;
mod external_names;
mod filters;
pub mod gateway_api;
mod gateway_tls;
mod identity;
mod ingress;
mod isolation;
mod listener_sets;
mod nginx_meaning;
mod request_targets;
mod sessions;
mod shared_gateway;
mod tls;
mod traces;

use std::convert::Infallible;
use std::net::SocketAddr;

use http::request::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use crate::gateway::kit::Mock;
use crate::harness::{Certificate, Reply, Service, Setup, Tidegate, body, documents, eventually, open};

/// Runs these documents, and waits until they are served.
pub async fn serve(setup: Setup, parts: &[&dyn std::fmt::Display]) -> Tidegate {
    let tidegate = setup.app(documents(parts)).start().await;
    for name in tidegate.names("Service") {
        let is_knative = tidegate.object("Service", &name).unwrap()["apiVersion"] != "v1";
        if is_knative {
            tidegate.wait_ready(&name).await;
        }
    }
    tidegate.wait_ingresses().await;
    tidegate
}

/// A Knative Service that sleeps until its first request, and has its name in every response.
pub fn app(name: &str) -> Service {
    Service::new(name).asleep().env("NAME", name)
}

/// The name of the [`app`] that answered, or else the status.
pub fn responder(reply: &Reply) -> String {
    let description = serde_json::from_slice::<Value>(&reply.body).unwrap_or_default();
    description["env"]["NAME"].as_str().map_or_else(|| reply.status.as_str().into(), String::from)
}

pub async fn send(address: SocketAddr, request: Builder) -> Reply {
    Reply::read(open(address, request.body(body("")).unwrap()).await.unwrap()).await
}

/// Repeats the request until its [`responder`] is `expected`, for a change that takes a moment to arrive.
pub async fn wait_responder(address: SocketAddr, expected: &str, request: impl Fn() -> Builder) -> Reply {
    eventually(expected, async || {
        tokio::net::TcpStream::connect(address).await.ok()?;
        Some(send(address, request()).await).filter(|reply| responder(reply) == expected)
    })
    .await
}

/// A Kubernetes Service with port 80, and an EndpointSlice for each address.
fn service_with_endpoints(name: &str, endpoints: &[(SocketAddr, Value)]) -> String {
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"name": "http", "port": 80}]}});
    let slices = endpoints.iter().enumerate().map(|(index, (address, conditions))| {
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": format!("{name}-{index}"), "labels": {"kubernetes.io/service-name": name}},
            "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
            "ports": [{"name": "http", "port": address.port()}],
            "endpoints": [{"addresses": [address.ip()], "conditions": conditions}],
        })
    });
    [service]
        .into_iter()
        .chain(slices)
        .map(|document| document.to_string())
        .collect::<Vec<_>>()
        .join("\n---\n")
}

/// A Kubernetes Service with one ready endpoint.
pub fn service_at(name: &str, address: SocketAddr) -> String {
    service_with_endpoints(name, &[(address, json!({}))])
}

pub fn assert_asleep(tidegate: &Tidegate, service: &str) {
    let revision = format!("{service}-00001");
    assert!(tidegate.processes(&revision).is_empty(), "{service} has been woken");
    assert_eq!(
        tidegate.object("Revision", &revision).unwrap()["status"]["desiredReplicas"],
        0,
        "{service} is being woken"
    );
}

/// Answers each request over TLS with the server name from the client's SNI.
async fn serve_tls(server: Mock, acceptor: tokio_rustls::TlsAcceptor) {
    while let Ok((stream, _)) = server.0.accept().await {
        let Ok(stream) = acceptor.accept(stream).await else { continue };
        let name = stream.get_ref().1.server_name().unwrap_or_default().to_owned();
        let service =
            service_fn(move |_| std::future::ready(Ok::<_, Infallible>(http::Response::new(name.clone()))));
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
        );
    }
}
