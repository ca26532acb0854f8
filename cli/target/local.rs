//! The client for the admin port of `tidegate run`. The server's side is `admin_handlers`.

use std::net::SocketAddr;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use reqwest::redirect::Policy;
use reqwest::{Body, Client, Method};
use serde::de::DeserializeOwned;
use tidegate_api::Summary;
use tidegate_core::overview::{Overview, Routes};
use tidegate_proto::SampleRequest;

const MAX_RESPONSE_BYTES: usize = 64 << 20;
/// How much of a failed response's body an error message quotes.
const MAX_QUOTED_CHARS: usize = 200;

pub struct AdminClient {
    pub address: SocketAddr,
    http: Client,
}

impl AdminClient {
    pub(super) fn new(address: SocketAddr) -> anyhow::Result<Self> {
        let http = Client::builder()
            // The admin port takes commands from loopback only, so a proxy in the environment must not be used.
            .no_proxy()
            .redirect(Policy::none())
            // It speaks plain HTTP. Loading the system's CA certificates would fail where there are none.
            .tls_certs_only([])
            .build()?;
        Ok(Self { address, http })
    }

    pub(super) async fn overview(&self) -> anyhow::Result<Overview> {
        self.get("overview.json", "Tidegate").await
    }

    pub(super) async fn routes(&self, request: Option<SampleRequest>) -> anyhow::Result<Routes> {
        let query = request.as_ref().map(serde_json::to_vec).transpose()?.unwrap_or_default();
        self.get(&format!("routes.json?{}", percent_encode(&query, NON_ALPHANUMERIC)), "Tidegate").await
    }

    pub(super) async fn list(&self, namespace: &str) -> anyhow::Result<Vec<Summary>> {
        self.get(&format!("control/{namespace}"), "`tidegate run`").await
    }

    pub(super) async fn set_stopped(&self, object: &Summary, stopped: bool) -> anyhow::Result<()> {
        let kind = if object.is_revision { "revisions" } else { "services" };
        let path = format!("control/{}/{kind}/{}/stopped", object.namespace, object.name);
        self.request(if stopped { Method::PUT } else { Method::DELETE }, &path).await?;
        Ok(())
    }

    pub(super) async fn keep_awake(&self, service: &Summary, until: Timestamp) -> anyhow::Result<()> {
        let path = format!("control/{}/services/{}/awake-until/{until}", service.namespace, service.name);
        self.request(Method::PUT, &path).await?;
        Ok(())
    }

    pub(super) async fn roll_back(&self, service: &Summary, to: &str) -> anyhow::Result<()> {
        let path = format!("control/{}/services/{}/rollback/{to}", service.namespace, service.name);
        self.request(Method::PUT, &path).await?;
        Ok(())
    }

    /// `server` names what serves this path, for the error if something else answers.
    async fn get<T: DeserializeOwned>(&self, path: &str, server: &str) -> anyhow::Result<T> {
        serde_json::from_slice(&self.request(Method::GET, path).await?)
            .with_context(|| format!("{} is not the admin port of {server}", self.address))
    }

    async fn request(&self, method: Method, path: &str) -> anyhow::Result<Bytes> {
        let address = self.address;
        let response = match self.http.request(method, format!("http://{address}/{path}")).send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                let hint =
                    format!("no `tidegate run` answers at {address}; give its --admin-listen as --admin");
                return Err(root_cause(error).context(hint));
            }
            Err(error) => {
                return Err(root_cause(error).context(format!("no HTTP response came from {address}")));
            }
        };
        let status = response.status();
        let body = Limited::new(Body::from(response), MAX_RESPONSE_BYTES).collect().await;
        let body = body
            .map_err(anyhow::Error::from_boxed)
            .with_context(|| format!("cannot read the response from {address}"))?
            .to_bytes();
        ensure!(status.is_success(), "{address} answered {status}: {}", excerpt(&body));
        Ok(body)
    }
}

/// Leaves out reqwest's and hyper's own layers of the error, which only say that a request failed.
fn root_cause(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error).root_cause())
}

/// The start of a body, without control characters, which a terminal would act on.
fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(body).chars().filter(|c| !c.is_control()).take(MAX_QUOTED_CHARS).collect()
}
