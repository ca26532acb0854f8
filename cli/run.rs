//! `tidegate run`: the gateway, the scaler and the local back end in one process.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use tidegate_admin::Admin;
use tidegate_gateway::Gateway;
use tidegate_plugin::Registry;
use tidegate_process::{GatewayPorts, Options, ProcessBackend};
use tidegate_scaler::{Scaler, ScalerHandle};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tracing::{info, warn};

use crate::admin_handlers;

/// The size, in each direction, of the in-memory pipe between the gateway and the scaler.
const CONTROL_BUFFER_BYTES: usize = 256 * 1024;
/// How long the gateway's first route table is delayed until every Route has its host. It must stay well below
/// the time for which a request waits for that table.
const HOSTS_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_DELAY: Duration = Duration::from_millis(100);
/// What a shell reports for a process that SIGINT has ended.
const INTERRUPTED_EXIT_CODE: u8 = 130;

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON files, or folders of them. Edits take effect at once
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// Where requests are served
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where they are served with TLS, by the certificates in the files and settings [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    tls_listen: Option<SocketAddr>,
    /// Where cluster-local Services and in-cluster names are served [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    internal_listen: Option<SocketAddr>,
    /// Where the dashboard, /metrics, /healthz and /readyz are served, and commands such as `status` are taken
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9090")]
    admin_listen: SocketAddr,
    /// Where Revisions are kept between runs
    #[arg(long, value_name = "DIR", default_value = ".tidegate")]
    state_dir: PathBuf,
    /// The settings document. Edits take effect at once
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// How many threads serve requests [default: one for each core within the CPU limit, and at most 4]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

/// The scaler, the back end and the admin port share this thread. The gateway has worker threads of its own.
pub fn run(args: Args, registry: Registry) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(args, registry));
    runtime.shutdown_background();
    result
}

async fn serve(args: Args, registry: Registry) -> anyhow::Result<ExitCode> {
    let mut signals = ShutdownSignals::new()?;
    let Args { paths, listen, tls_listen, internal_listen, admin_listen, state_dir, settings, threads } =
        args;
    let config =
        tidegate_gateway::Config { listen, tls_listen, is_dialled_directly: true, internal_listen, threads };
    let gateway = Gateway::bind_with_plugins(config, registry.clone())?;
    let admin = Admin::bind(admin_listen)?;
    let ports = GatewayPorts {
        public: gateway.address().port(),
        internal: gateway.internal_address().map(|address| address.port()),
    };
    let (scaler, backend) = Scaler::new(tidegate_scaler::Config::local());
    let options = Options { paths, settings, state_dir, ports };
    let local = ProcessBackend::start_with_plugins(options, backend, registry).await?;

    let remote = local.command_sender();
    let (overview_source, route_source) = (scaler.handle(), scaler.handle());
    let (overview_backend, route_backend) = (local.command_sender(), local.command_sender());
    let metrics_source = scaler.handle();
    info!("the dashboard is at http://{}", admin.address());
    let admin = admin
        .with_control(move |method, path| admin_handlers::control(remote.clone(), method, path))
        .with_dashboard(move || {
            admin_handlers::overview(overview_source.clone(), overview_backend.clone(), ports)
        })
        .with_routes(move |query| admin_handlers::routes(route_source.clone(), route_backend.clone(), query))
        .with_metrics(move || metrics_source.clone().metrics());
    let control_client =
        tokio::spawn(stay_connected_to_scaler(gateway.clone(), scaler.handle(), local.addressed()));
    let is_ready = {
        let gateway = gateway.clone();
        move || gateway.is_ready()
    };
    tokio::spawn(admin.with_critical_task(control_client.abort_handle()).serve(is_ready));

    // The drain waits for held requests too, so the back end must go on starting apps until the drain is over.
    let (finish_drain, drain_finished) = oneshot::channel();
    let local = local.run(async { drain_finished.await.unwrap_or(()) });
    // The first signal starts the drain. This future ends only on a second one.
    let forced_exit = async {
        signals.next().await;
        info!("shutting down once running requests have ended; signal again to exit at once");
        let drain = async {
            gateway.shutdown().await;
            let _ = finish_drain.send(());
            std::future::pending().await
        };
        tokio::select! {
            () = drain => {}
            () = signals.next() => {}
        }
    };
    tokio::select! {
        () = local => Ok(ExitCode::SUCCESS),
        () = forced_exit => Ok(ExitCode::from(INTERRUPTED_EXIT_CODE)),
        _ = scaler.run() => bail!("the scaler has stopped"),
    }
}

/// Connects the gateway to the scaler with the protocol that they use in a cluster, over an in-memory pipe.
async fn stay_connected_to_scaler(gateway: Gateway, scaler: ScalerHandle, hosts_assigned: impl Future) {
    // Early requests wait for the first route table. If it came before the Routes had hosts, they would get a 404.
    let _ = tokio::time::timeout(HOSTS_TIMEOUT, hosts_assigned).await;
    loop {
        let (gateway_end, scaler_end) = tokio::io::duplex(CONTROL_BUFFER_BYTES);
        if let (Err(error), _) =
            tokio::join!(gateway.sync_with_scaler(gateway_end), scaler.serve_gateway(scaler_end))
        {
            warn!("the gateway lost the scaler: {error}");
        }
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

struct ShutdownSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl ShutdownSignals {
    fn new() -> std::io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
