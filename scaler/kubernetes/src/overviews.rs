//! Gets the overview on any scaler: from its own engine if it leads, and otherwise from the leader.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use http::StatusCode;
use tidegate_core::overview::{Overview, Query};
use tidegate_scaler::ScalerHandle;
use tokio::sync::{Semaphore, watch};

use crate::gateway_pods::Addresses;
use crate::peers::Peers;
use crate::warnings::Warnings;

/// The path on the webhook's port that answers `tidegate status`. It takes `?uids=A,B`.
pub(crate) const PATH: &str = "/overview";
pub(crate) const MAX_UIDS: usize = 100;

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
        let leader = self.leader.borrow().clone().ok_or(NO_LEADER)?;
        let ip = *self.addresses.borrow().get(&leader).ok_or(NO_LEADER)?;
        let unreachable = |error: &dyn std::error::Error| format!("cannot ask the leader {leader}: {error}");
        let stream =
            self.peers.dial(SocketAddr::new(ip, self.port)).await.map_err(|error| unreachable(&error))?;
        Ok(ScalerHandle::ask_leader(stream, query)
            .await
            .map_err(|error| unreachable(&error))?
            .ok_or(NO_LEADER)?)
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
}
