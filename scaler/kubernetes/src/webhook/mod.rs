//! The admission webhook, which every scaler serves.
//!
//! The webhook fails open: if no scaler answers, the API server stores the object, and the engine applies the same
//! rules later. The scalers' own writes bypass the webhook, so that children keep the `creator` and `lastModifier`
//! that they inherit.

mod reachability;
mod registration;
mod review;
mod server;

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tidegate_api::Settings;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

pub(crate) use self::reachability::probe;
use crate::certificates::Bundle;
use crate::overviews::Overviews;

/// How long start-up waits for the registration. It is short, because routing works without the webhook.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves on `listener` from now on, and returns once the API server has been told to trust the certificate.
pub async fn start(
    client: &Client,
    listener: TcpListener,
    certificates: watch::Receiver<Arc<Bundle>>,
    settings: watch::Receiver<Arc<Settings>>,
    overviews: Overviews,
) {
    let (done, registered) = oneshot::channel();
    tokio::spawn(server::serve(listener, certificates.clone(), settings, overviews));
    tokio::spawn(registration::maintain(client.clone(), certificates, done));
    if timeout(REGISTRATION_TIMEOUT, registered).await.is_err() {
        tracing::warn!("the webhook is not registered yet; until it is, faults show only in conditions");
    }
}
