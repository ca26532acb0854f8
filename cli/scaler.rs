//! `tidegate scaler`: the container that talks to Kubernetes, beside each gateway.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use tidegate_admin::Admin;
use tidegate_core::overview::Query;
use tidegate_kubernetes::{Config, Overviews};
use tokio::signal::unix::{SignalKind, signal};

use crate::supervisor;

/// Set once the scaler has seen the whole cluster. The admin port answers before that.
static SYNCED: OnceLock<Overviews> = OnceLock::new();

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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if supervisor::is_supervised() { serve(args) } else { supervisor::run() }
}

#[tokio::main(worker_threads = 2)]
async fn serve(args: Args) -> anyhow::Result<ExitCode> {
    let Args { socket, admin_listen, webhook_listen, peer_listen, pod, namespace } = args;
    let mut terminate = signal(SignalKind::terminate())?;
    let admin =
        Admin::bind(admin_listen)?.with_dashboard(overview).with_metrics(async || match SYNCED.get() {
            Some(overviews) => overviews.link().clone().metrics().await,
            None => Vec::new(),
        });
    tokio::spawn(admin.serve(|| SYNCED.get().is_some()));

    let config = Config { pod, namespace, socket, webhook_listen, peer_listen };
    let running = tokio::select! {
        running = tidegate_kubernetes::start(config) => running?,
        _ = terminate.recv() => return Ok(ExitCode::SUCCESS),
    };
    SYNCED.get_or_init(|| running.overviews.clone());
    running.until(terminate.recv()).await;
    Ok(ExitCode::SUCCESS)
}

async fn overview() -> Result<String, String> {
    let overview = SYNCED.get().ok_or("this scaler is still starting")?.get(Query::default()).await?;
    serde_json::to_string(&overview).map_err(|error| error.to_string())
}
