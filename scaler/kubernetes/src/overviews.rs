//! Gets the overview and the routes on any scaler: from its own engine if it leads, and otherwise from the leader.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::StatusCode;
use tidegate_core::overview::{Overview, Query, RouteQuery, Routes};
use tidegate_scaler::ScalerHandle;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;

use crate::gateway_pods::Addresses;
use crate::peers::Peers;
use crate::warnings::Warnings;

/// The path on the webhook's port that answers `tidegate status`. It takes `?uids=A,B`.
pub(crate) const PATH: &str = "/overview";
/// The one that answers `tidegate routes`. It takes `?query=`, with a [`RouteQuery`] as JSON in URL-safe Base64.
pub(crate) const ROUTES_PATH: &str = "/routes";
pub(crate) const MAX_UIDS: usize = 100;
/// It leaves time to ask our own gateway within the webhook's limit on a request.
const LEADER_TIMEOUT: Duration = Duration::from_secs(2);

const NO_LEADER: &str = "no scaler leads just now; try again in a few seconds";

/// Fetches overviews from whichever scaler leads.
#[derive(Clone)]
pub struct Overviews {
    peers: Peers,
    leader: watch::Receiver<Option<String>>,
    addresses: watch::Receiver<Addresses>,
    port: u16,
    warnings: Warnings,
    /// Admits one user request at a time, because the engine that builds an overview also has to wake apps.
    concurrency: Arc<Semaphore>,
}

impl Overviews {
    pub(crate) fn new(
        peers: Peers,
        leader: watch::Receiver<Option<String>>,
        addresses: watch::Receiver<Addresses>,
        port: u16,
        warnings: Warnings,
    ) -> Self {
        Self { peers, leader, addresses, port, warnings, concurrency: Arc::new(Semaphore::new(1)) }
    }

    /// This pod's own scaler.
    pub fn scaler_handle(&self) -> &ScalerHandle {
        &self.peers.scaler_handle
    }

    /// The overview, or a sentence on why there is none.
    pub async fn get(&self, query: Query) -> Result<Overview, String> {
        Ok(Overview { warnings: self.warnings.summaries(), ..self.ask_leader(query).await? })
    }

    async fn ask_leader(&self, query: Query) -> Result<Overview, String> {
        if let Some(overview) = self.scaler_handle().overview(query.clone()).await {
            return Ok(overview);
        }
        let answer = ScalerHandle::ask_leader(self.dial_leader().await?, query).await;
        Ok(answer.map_err(|error| format!("cannot ask the leader: {error}"))?.ok_or(NO_LEADER)?)
    }

    /// The routes of the leader's gateway, or a sentence on why there are none. While no leader answers, they are those
    /// of this pod's gateway, since routes matter most when something is wrong.
    pub async fn routes(&self, query: RouteQuery) -> Result<Routes, String> {
        let from_leader = async {
            ScalerHandle::ask_leader_for_routes(self.dial_leader().await.ok()?, query.clone()).await.ok()?
        };
        if let Ok(Some(routes)) = timeout(LEADER_TIMEOUT, from_leader).await {
            return Ok(routes);
        }
        Ok(self.scaler_handle().routes(query).await.ok_or("the gateway does not answer its scaler")?)
    }

    /// Connects to the leader, if that is another pod.
    async fn dial_leader(&self) -> Result<TlsStream<TcpStream>, String> {
        let leader = self.leader.borrow().clone().ok_or(NO_LEADER)?;
        let ip = *self.addresses.borrow().get(&leader).ok_or(NO_LEADER)?;
        let stream = self.peers.dial(SocketAddr::new(ip, self.port)).await;
        stream.map_err(|error| format!("cannot ask the leader {leader}: {error}"))
    }

    /// Answers an unauthenticated request with only the apps whose UIDs it lists. Knowing a UID shows that the caller
    /// may read the app, because only the API server gives UIDs out.
    pub(crate) async fn for_user(&self, query: Option<&str>) -> Result<String, StatusCode> {
        let list = query.and_then(|query| query.strip_prefix("uids=")).ok_or(StatusCode::BAD_REQUEST)?;
        // The API server's proxy encodes the query again, which turns commas into `%2C`.
        let uids: BTreeSet<_> = list.replace("%2C", ",").split(',').map(String::from).collect();
        if uids.len() > MAX_UIDS {
            return Err(StatusCode::URI_TOO_LONG);
        }
        let _permit = self.concurrency.acquire().await;
        let overview =
            self.get(Query { uids: Some(uids) }).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        serde_json::to_string(&overview).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// The same for routes.
    pub(crate) async fn routes_for_user(&self, query: Option<&str>) -> Result<String, StatusCode> {
        let parse = || {
            let json = BASE64_URL_SAFE_NO_PAD.decode(query?.strip_prefix("query=")?).ok()?;
            serde_json::from_slice::<RouteQuery>(&json).ok()
        };
        let names_uids = |query: &RouteQuery| query.uids.as_ref().is_some_and(|uids| uids.len() <= MAX_UIDS);
        let query = parse().filter(names_uids).ok_or(StatusCode::BAD_REQUEST)?;
        let _permit = self.concurrency.acquire().await;
        let routes = self.routes(query).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        serde_json::to_string(&routes).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    }
}
