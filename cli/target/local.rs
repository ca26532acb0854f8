//! The client for the admin port of `tidegate run`. The server's side is `admin_handlers`.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Method, Request};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tidegate_api::Summary;
use tidegate_core::overview::Overview;
use tokio::net::TcpStream;

const MAX_RESPONSE_BYTES: usize = 64 << 20;
/// How much of a failed response's body an error message quotes.
const MAX_QUOTED_CHARS: usize = 200;

pub struct AdminClient {
    pub address: SocketAddr,
}

impl AdminClient {
    pub(super) fn new(address: SocketAddr) -> anyhow::Result<Self> {
        Ok(Self { address })
    }

    pub(super) async fn overview(&self) -> anyhow::Result<Overview> {
        let json = self.request(Method::GET, "overview.json").await?;
        serde_json::from_slice(&json)
            .with_context(|| format!("{} is not the admin port of Tidegate", self.address))
    }

    pub(super) async fn list(&self, namespace: &str) -> anyhow::Result<Vec<Summary>> {
        let json = self.request(Method::GET, &format!("control/{namespace}")).await?;
        serde_json::from_slice(&json)
            .with_context(|| format!("{} is not the admin port of `tidegate run`", self.address))
    }

    pub(super) async fn set_stopped(&self, object: &Summary, stopped: bool) -> anyhow::Result<()> {
        let kind = if object.is_revision { "revisions" } else { "services" };
        let path = format!("control/{}/{kind}/{}/stopped", object.namespace, object.name);
        self.request(if stopped { Method::PUT } else { Method::DELETE }, &path).await?;
        Ok(())
    }

    async fn request(&self, method: Method, path: &str) -> anyhow::Result<Bytes> {
        let address = self.address;
        let stream = TcpStream::connect(address).await.with_context(|| {
            format!("no `tidegate run` answers at {address}; give its --admin-listen as --admin")
        })?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::builder().method(method).uri(format!("/{path}"));
        let response =
            sender.send_request(request.header("host", address.to_string()).body(String::new())?).await?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_RESPONSE_BYTES).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
        ensure!(status.is_success(), "{address} answered {status}: {}", excerpt(&body));
        Ok(body)
    }
}

/// The start of a body, without control characters, which a terminal would act on.
fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(body).chars().filter(|c| !c.is_control()).take(MAX_QUOTED_CHARS).collect()
}
