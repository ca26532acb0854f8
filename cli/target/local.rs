//! Both ends of the commands that go through the admin port of `tidegate run`.
//!
//! `GET /control/NAMESPACE` lists it. `PUT` and `DELETE` on `/control/NAMESPACE/KIND/NAME/stopped` stop and resume.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tidegate_admin::Outcome;
use tidegate_api::{Key, Kind, Summary};
use tidegate_core::overview::{Overview, Query};
use tidegate_process::{Ports, Remote, RemoteError};
use tidegate_scaler::Link;
use tokio::net::TcpStream;

const LARGEST_ANSWER: usize = 64 << 20;

/// Carries out a command. `path` is what follows `/control/`.
pub async fn serve(backend: Remote, method: Method, path: String) -> Outcome {
    let outcome = match (&method, &path.split('/').collect::<Vec<_>>()[..]) {
        (&Method::GET, [namespace]) => backend.list().await.map(|mut all| {
            all.retain(|it| it.namespace == *namespace);
            serde_json::json!(all).to_string()
        }),
        (&Method::PUT | &Method::DELETE, [namespace, kind @ ("services" | "revisions"), name, "stopped"]) => {
            let kind = if *kind == "services" { Kind::Service } else { Kind::Revision };
            backend
                .switch(kind, Key::new(*namespace, *name), method == Method::PUT)
                .await
                .map(|()| "{}".into())
        }
        _ => return (StatusCode::NOT_FOUND, "there is no such command".into()),
    };
    match outcome {
        Ok(json) => (StatusCode::OK, json),
        Err(error @ RemoteError::NotFound(..)) => (StatusCode::NOT_FOUND, error.to_string()),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

/// The overview as JSON, with URLs that work on this machine.
pub async fn serve_overview(link: Link, ports: Ports) -> Result<String, String> {
    let mut overview = link.overview(Query::default()).await.ok_or("Tidegate is still starting")?;
    for app in &mut overview.apps {
        app.url = app.url.take().and_then(|url| ports.url(&url, app.cluster_local));
    }
    serde_json::to_string(&overview).map_err(|error| error.to_string())
}

pub(super) async fn overview(address: SocketAddr) -> anyhow::Result<Overview> {
    let json = call(address, Method::GET, "overview.json").await?;
    serde_json::from_slice(&json).with_context(|| format!("{address} is not the admin port of Tidegate"))
}

pub(super) async fn list(address: SocketAddr, namespace: &str) -> anyhow::Result<Vec<Summary>> {
    let json = call(address, Method::GET, &format!("control/{namespace}")).await?;
    serde_json::from_slice(&json)
        .with_context(|| format!("{address} is not the admin port of `tidegate run`"))
}

pub(super) async fn switch(address: SocketAddr, it: &Summary, off: bool) -> anyhow::Result<()> {
    let kind = if it.is_revision { "revisions" } else { "services" };
    let path = format!("control/{}/{kind}/{}/stopped", it.namespace, it.name);
    call(address, if off { Method::PUT } else { Method::DELETE }, &path).await.map(drop)
}

async fn call(address: SocketAddr, method: Method, path: &str) -> anyhow::Result<Bytes> {
    let stream = TcpStream::connect(address).await.with_context(|| {
        format!("no `tidegate run` answers at {address}; give its --admin-listen as --admin")
    })?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::builder().method(method).uri(format!("/{path}"));
    let response =
        sender.send_request(request.header("host", address.to_string()).body(String::new())?).await?;
    let status = response.status();
    let body = Limited::new(response.into_body(), LARGEST_ANSWER).collect().await;
    let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
    let said: String = String::from_utf8_lossy(&body).chars().filter(|c| !c.is_control()).take(200).collect();
    ensure!(status.is_success(), "{address} answered {status}: {said}");
    Ok(body)
}
