//! `tidegate scaler`: the container that talks to Kubernetes, beside each gateway.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tidegate_admin::Admin;
use tidegate_kubernetes::Config;
use tokio::signal::unix::{SignalKind, signal};

use crate::supervisor;

#[derive(clap::Args)]
pub struct Args {
    /// The Unix socket on which the gateway is fed
    #[arg(long, value_name = "PATH", default_value = "/run/tidegate/scaler.sock")]
    socket: PathBuf,
    /// Where /metrics, /healthz and /readyz are served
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
    let synced = Arc::new(AtomicBool::new(false));
    let ready = synced.clone();
    tokio::spawn(Admin::bind(admin_listen)?.serve(move || ready.load(Ordering::Relaxed)));

    let config = Config { pod, namespace, socket, webhook_listen, peer_listen };
    let running = tokio::select! {
        running = tidegate_kubernetes::start(config) => running?,
        _ = terminate.recv() => return Ok(ExitCode::SUCCESS),
    };
    synced.store(true, Ordering::Relaxed);
    running.until(terminate.recv()).await;
    Ok(ExitCode::SUCCESS)
}
