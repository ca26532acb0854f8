//! `tidegate scaler`: the container that talks to Kubernetes, beside each gateway.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use prometheus::proto::MetricFamily;
use tidegate_admin::Admin;
use tidegate_core::overview::{Query, RouteQuery};
use tidegate_kubernetes::{Config, Overviews};
use tidegate_plugin::Registry;
use tokio::signal::unix::{SignalKind, signal};

use crate::supervisor;

/// Empty until the scaler's informers have synced. The admin port opens before that, for the liveness probe.
type SyncedScaler = Arc<OnceLock<Overviews>>;

#[derive(clap::Args)]
pub struct Args {
    /// The Unix socket on which the gateway is fed
    #[arg(long, value_name = "PATH", default_value = "/run/tidegate/scaler.sock")]
    socket: PathBuf,
    /// Where the dashboard, /metrics, /healthz and /readyz are served
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9091")]
    admin_listen: SocketAddr,
    /// Where the admission webhook is served
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8443")]
    webhook_listen: SocketAddr,
    /// Where other scalers connect; the port is the same in every pod
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9443")]
    peer_listen: SocketAddr,
    /// This pod's name
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    pod: String,
    /// This pod's namespace
    #[arg(long, value_name = "NAME", env = "POD_NAMESPACE")]
    namespace: String,
}

pub fn run(args: Args, registry: Registry) -> anyhow::Result<ExitCode> {
    if supervisor::is_supervised() { serve(args, registry) } else { supervisor::run() }
}

#[tokio::main(worker_threads = 2)]
async fn serve(args: Args, registry: Registry) -> anyhow::Result<ExitCode> {
    let Args { socket, admin_listen, webhook_listen, peer_listen, pod, namespace } = args;
    let mut terminate = signal(SignalKind::terminate())?;
    let synced = SyncedScaler::default();
    spawn_admin(admin_listen, synced.clone())?;

    let config = Config { pod, namespace, socket, webhook_listen, peer_listen };
    let running = tokio::select! {
        running = tidegate_kubernetes::start_with_plugins(config, registry) => running?,
        _ = terminate.recv() => return Ok(ExitCode::SUCCESS),
    };
    synced.get_or_init(|| running.overviews.clone());
    running.until(terminate.recv()).await;
    Ok(ExitCode::SUCCESS)
}

fn spawn_admin(address: SocketAddr, synced: SyncedScaler) -> anyhow::Result<()> {
    let overview_source = synced.clone();
    let route_source = synced.clone();
    let metrics_source = synced.clone();
    let admin = Admin::bind(address)?
        .with_dashboard(move || overview(overview_source.clone()))
        .with_routes(move |_| routes(route_source.clone()))
        .with_metrics(move || metrics(metrics_source.clone()));
    tokio::spawn(admin.serve(move || synced.get().is_some()));
    Ok(())
}

async fn metrics(synced: SyncedScaler) -> Vec<MetricFamily> {
    match synced.get() {
        Some(overviews) => overviews.scaler_handle().clone().metrics().await,
        None => Vec::new(),
    }
}

async fn overview(synced: SyncedScaler) -> Result<String, String> {
    let overview = synced.get().ok_or("this scaler is still starting")?.get(Query::default()).await?;
    serde_json::to_string(&overview).map_err(|error| error.to_string())
}

async fn routes(synced: SyncedScaler) -> Result<String, String> {
    let routes = synced.get().ok_or("this scaler is still starting")?.routes(RouteQuery::default()).await?;
    serde_json::to_string(&routes).map_err(|error| error.to_string())
}
