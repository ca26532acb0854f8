//! `tidegate run`: the gateway, the scaler and the local back end in one process.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use tidegate_admin::Admin;
use tidegate_gateway::Gateway;
use tidegate_process::{Local, Options, Ports};
use tidegate_scaler::{Link, Scaler};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tracing::{info, warn};

/// The buffer between the gateway and the scaler, in bytes each way.
const LINK_BUFFER: usize = 256 * 1024;
/// Well within the time for which a request waits for the gateway's first table.
const HOSTS_TAKE: Duration = Duration::from_secs(2);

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
    /// How many threads serve requests [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

/// This thread does the control work alone. Requests are served on the gateway's own threads.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(args));
    runtime.shutdown_background();
    outcome
}

async fn serve(args: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let Args { paths, listen, tls_listen, internal_listen, admin_listen, state_dir, settings, threads } =
        args;
    let gateway = Gateway::bind(tidegate_gateway::Config {
        listen,
        tls_listen,
        is_dialled_directly: true,
        internal_listen,
        threads,
    })?;
    let admin = Admin::bind(admin_listen)?;
    let ports = Ports {
        public: gateway.address().port(),
        internal: gateway.internal_address().map(|address| address.port()),
    };
    let (scaler, backend) = Scaler::new(tidegate_scaler::Config::local());
    let local = Local::start(Options { paths, settings, state_dir, ports }, backend).await?;

    let remote = local.remote();
    let (asked, scraped) = (scaler.link(), scaler.link());
    info!("the dashboard is at http://{}", admin.address());
    let admin = admin
        .with_control(move |method, path| crate::target::local::serve(remote.clone(), method, path))
        .with_dashboard(move || crate::target::local::serve_overview(asked.clone(), ports))
        .with_metrics(move || scraped.clone().metrics());
    let watched = gateway.clone();
    let following = tokio::spawn(connect(gateway.clone(), scaler.link(), local.addressed()));
    tokio::spawn(admin.with_vital_task(following.abort_handle()).serve(move || watched.is_ready()));
    // Held requests are part of the drain, so apps can still be woken until it is over.
    let (drained, once_drained) = oneshot::channel();
    let local = local.run(async { once_drained.await.unwrap_or(()) });
    let stop = async {
        signals.next().await;
        info!("shutting down once running requests have ended; signal again to exit at once");
        let drain = async {
            gateway.shutdown().await;
            let _ = drained.send(());
            std::future::pending().await
        };
        tokio::select! {
            () = drain => {}
            () = signals.next() => {}
        }
    };
    tokio::select! {
        () = local => Ok(ExitCode::SUCCESS),
        () = stop => Ok(ExitCode::from(130)),
        _ = scaler.run() => bail!("the scaler has stopped"),
    }
}

/// Keeps the gateway and the scaler talking, over the protocol that they use in a cluster.
async fn connect(gateway: Gateway, link: Link, addressed: impl Future) {
    // Requests wait for the first table, and would get a 404 from one that came before the hosts.
    let _ = tokio::time::timeout(HOSTS_TAKE, addressed).await;
    loop {
        let (near, far) = tokio::io::duplex(LINK_BUFFER);
        if let (Err(error), _) = tokio::join!(gateway.follow(near), link.serve(far)) {
            warn!("the gateway lost the scaler: {error}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The requests to stop.
struct Signals([Signal; 2]);

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
