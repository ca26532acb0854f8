//! `tidegate gateway`: the proxy container, which gets its configuration from the scaler in the same pod.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tidegate_admin::Admin;
use tidegate_gateway::{Config, Gateway};
use tidegate_plugin::Registry;
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

const RECONNECT_DELAY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Where public routes are served
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    /// Where they are served with TLS [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    tls_listen: Option<SocketAddr>,
    /// Where cluster-local routes are served
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8081")]
    internal_listen: SocketAddr,
    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9090")]
    admin_listen: SocketAddr,
    /// The scaler's Unix socket
    #[arg(long, value_name = "PATH", default_value = "/run/tidegate/scaler.sock")]
    socket: PathBuf,
    /// Worker threads [default: one for each core within the CPU limit, and at most 4]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// How long to go on accepting after SIGTERM, while the cluster withdraws this pod
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    shutdown_delay: Duration,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, registry: Registry) -> anyhow::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config = Config {
        listen: args.listen,
        tls_listen: args.tls_listen,
        is_dialled_directly: false,
        internal_listen: Some(args.internal_listen),
        threads: args.threads,
    };
    let gateway = Gateway::bind_with_plugins(config, registry)?;
    let admin = Admin::bind(args.admin_listen)?;
    let control_client = tokio::spawn(stay_connected_to_scaler(gateway.clone(), args.socket));
    let is_ready = {
        let gateway = gateway.clone();
        move || gateway.is_ready()
    };
    tokio::spawn(admin.with_critical_task(control_client.abort_handle()).serve(is_ready));

    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {
            gateway.end_keep_alive();
            tracing::info!(delay = ?args.shutdown_delay, "asking clients to reconnect elsewhere");
            sleep(args.shutdown_delay).await;
        }
    }
    tracing::info!("draining");
    tokio::select! {
        () = gateway.shutdown() => Ok(ExitCode::SUCCESS),
        _ = interrupt.recv() => anyhow::bail!("interrupted before every request had ended"),
    }
}

/// Reconnects for as long as the process lives. An error that repeats is logged once.
async fn stay_connected_to_scaler(gateway: Gateway, socket: PathBuf) {
    let mut last_error = None;
    loop {
        let message = match UnixStream::connect(&socket).await {
            Ok(stream) => match gateway.sync_with_scaler(stream).await {
                Ok(()) => "the scaler closed its connection".to_owned(),
                Err(error) => error.to_string(),
            },
            Err(error) => format!("waiting for the scaler at {}: {error}", socket.display()),
        };
        if last_error.as_ref() != Some(&message) {
            tracing::warn!("{message}");
        }
        last_error = Some(message);
        sleep(RECONNECT_DELAY).await;
    }
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or_else(|| "write a number with a unit, such as 5s or 500ms".to_owned())
}
