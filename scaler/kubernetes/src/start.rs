//! Starts a scaler in a cluster: connects the engine to the watches, the writer, the election and the webhook.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::BoxFuture;
use kube::{Api, Client};
use tidegate_api::{Key, PluginTypes};
use tidegate_core::Observation;
use tidegate_plugin::Registry;
use tidegate_scaler::{BackendChannels, Scaler, ScalerHandle};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::acme::SecretStore;
use crate::election::Election;
use crate::overviews::Overviews;
use crate::pages::Pages;
use crate::peers::Peers;
use crate::warnings::Warnings;
use crate::workloads::{ExistingWorkloads, Workloads};
use crate::writer::Writer;
use crate::{
    certificates, doze, events, gateway_api_version, gateway_pods, image_pulls, informer, knative_check,
    knative_cleanup, objects, settings, webhook,
};

/// The Kubernetes Service in front of the gateways' internal listeners.
const INTERNAL_SERVICE: &str = "tidegate-internal";
const RETRY_DELAY: Duration = Duration::from_secs(1);
const API_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a scaler runs and listens.
#[derive(Clone, Debug)]
pub struct Config {
    /// Its pod's name.
    pub pod: String,
    /// Its pod's namespace.
    pub namespace: String,
    /// The Unix socket on which it serves its gateway.
    pub socket: PathBuf,
    /// The address of the admission webhook.
    pub webhook_listen: SocketAddr,
    /// The address for connections from other scalers. Every scaler must use the same port.
    pub peer_listen: SocketAddr,
}

/// Why a scaler cannot start. An unreachable API server is not an error: the scaler waits for it.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// It has no credentials.
    #[error(
        "cannot find a cluster: {0}; run this in a pod with a service-account token, or use `tidegate run`"
    )]
    NoCluster(#[source] Box<kube::Error>),
    /// Two controllers would undo each other's writes.
    #[error(
        "Knative is running as Deployment {0}, and would fight Tidegate over every Service; \
         stop it as docs/guides/migrating.md says, and Tidegate will start"
    )]
    KnativeIsRunning(Key),
    /// A port or the socket cannot be opened.
    #[error("cannot listen on {place}: {cause}; choose another with {flag}")]
    Listen {
        /// The address or path.
        place: String,
        /// The flag that sets it.
        flag: &'static str,
        /// What the system said.
        cause: io::Error,
    },
}

/// A scaler that has seen the whole cluster.
pub struct Running {
    /// Fetches overviews of the apps.
    pub overviews: Overviews,
    election: Election,
    tasks: JoinSet<()>,
}

/// Starts a scaler, and returns once it has seen everything that exists. Plugins may have the built-in types.
pub async fn start(config: Config) -> Result<Running, StartError> {
    start_with_plugins(config, PluginTypes::default().registry).await
}

/// Like [`start`], where Plugins may have the types of `registry`.
pub async fn start_with_plugins(config: Config, registry: Registry) -> Result<Running, StartError> {
    start_boxed(config, registry).await
}

/// An `async fn` is compiled in the crate that awaits it, with all that it calls. Boxing it here keeps every watcher
/// out of the program's own crate, which is built last and on one core.
fn start_boxed(config: Config, registry: Registry) -> BoxFuture<'static, Result<Running, StartError>> {
    Box::pin(start_tasks(config, registry))
}

async fn start_tasks(config: Config, registry: Registry) -> Result<Running, StartError> {
    let Config { pod, namespace, socket, webhook_listen, peer_listen } = config;
    let client = kube::Config::infer().await.map_err(kube::Error::InferConfig).and_then(informer::client);
    let client = client.map_err(|error| StartError::NoCluster(error.into()))?;
    let gateway_listener = bind_unix(&socket)?;
    let webhook_listener = bind_tcp(webhook_listen, "--webhook-listen").await?;
    let peer_listener = bind_tcp(peer_listen, "--peer-listen").await?;
    ensure_knative_is_stopped(&client).await?;

    let (scaler, BackendChannels { observer, writes, sources, notices, certificate_demand }) =
        Scaler::new(tidegate_scaler::Config::cluster(pod.clone(), Key::new(&namespace, INTERNAL_SERVICE)));
    let election = Election::new(&client, &namespace, &pod, &observer, &scaler);
    let scaler_handle = scaler.handle();
    let mut tasks = JoinSet::new();
    tasks.spawn(scaler.run());
    let (warnings, publish_warnings) = Warnings::new(events::Publisher::new(client.clone(), pod.clone()));
    tasks.spawn(publish_warnings);
    tasks.spawn(gateway_api_version::watch(client.clone(), observer.clone()));

    let (settings, certificates, addresses) = tokio::join!(
        settings::start_watch(
            &client,
            &namespace,
            registry,
            &observer,
            &warnings,
            election.leading.subscribe()
        ),
        certificates::start(&client, &namespace),
        gateway_pods::start_watch(&client, &namespace, &observer, election.watched_gateways.clone()),
    );
    let leading = election.leading.subscribe();
    let (workloads, track_workloads) =
        Workloads::new(client.clone(), observer.clone(), settings.clone(), leading.clone());
    tasks.spawn(track_workloads);
    tasks.spawn(knative_cleanup::run(client.clone(), settings.clone(), leading.clone()));
    let existing = ExistingWorkloads::new(client.clone(), observer.clone(), &workloads);
    tasks.spawn(crate::sources::run(client.clone(), namespace.clone(), observer.clone(), sources));
    tasks.spawn(tidegate_acme::run(
        SecretStore(Api::namespaced(client.clone(), &namespace)),
        certificate_demand,
    ));
    let pages = Pages::default();
    tasks.spawn(pages.clone().run(client.clone(), observer.clone(), settings.clone()));
    let peers = Peers { scaler_handle: scaler_handle.clone(), certificates: certificates.clone() };
    let overviews = Overviews::new(
        peers.clone(),
        election.leader.subscribe(),
        addresses.clone(),
        peer_listen.port(),
        warnings.clone(),
    );
    tokio::join!(
        objects::watch(&client, &observer, &workloads, &existing, &pages),
        workloads.synced(),
        webhook::start(&client, webhook_listener, certificates.clone(), settings, overviews.clone()),
    );
    existing.synced().await;
    observer.observe(Observation::Synced);
    tracing::info!("in step with the cluster");

    tasks.spawn(doze::collect_agent_reports(
        client.clone(),
        namespace.clone(),
        observer.clone(),
        leading.clone(),
    ));
    tasks.spawn(webhook::probe(client.clone(), namespace.clone(), webhook_listen.port(), warnings));
    tasks.spawn(crate::history::run(
        Api::namespaced(client.clone(), &namespace),
        scaler_handle.clone(),
        leading.clone(),
    ));
    tasks.spawn(image_pulls::watch(client.clone(), observer.clone()));
    tasks.spawn(peers.clone().accept(peer_listener));
    tasks.spawn(peers.follow_leader(
        election.leader.subscribe(),
        addresses,
        peer_listen.port(),
        election.check_lease.clone(),
    ));
    tasks.spawn(Writer { client: client.clone(), workloads, existing, observer, leading }.run(writes));
    tasks.spawn(events::publish(client, pod, notices));
    tasks.spawn(serve_gateway(gateway_listener, scaler_handle));
    Ok(Running { overviews, election, tasks })
}

impl Running {
    /// Runs until `shutdown` resolves, and then releases the Lease so that another scaler takes over.
    pub async fn until(mut self, shutdown: impl Future) {
        tokio::select! {
            _ = shutdown => {}
            () = self.election.run() => {}
            // A scaler that has lost a task would go on half working. Panic, so that the kubelet restarts it.
            ended = self.tasks.join_next() => panic!("a task that runs for ever has ended: {ended:?}"),
        }
        self.election.resign().await;
    }
}

async fn ensure_knative_is_stopped(client: &Client) -> Result<(), StartError> {
    loop {
        match timeout(API_TIMEOUT, knative_check::knative_controller(client)).await {
            Ok(Ok(None)) => return Ok(()),
            Ok(Ok(Some(deployment))) => return Err(StartError::KnativeIsRunning(deployment)),
            Ok(Err(error)) => tracing::warn!(%error, "waiting for the API server"),
            Err(_) => tracing::warn!("waiting for the API server to answer"),
        }
        sleep(RETRY_DELAY).await;
    }
}

async fn serve_gateway(listener: UnixListener, scaler_handle: ScalerHandle) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => scaler_handle.serve_gateway(stream).await,
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}

fn bind_unix(socket: &Path) -> Result<UnixListener, StartError> {
    use std::os::unix::fs::FileTypeExt;
    // Remove the socket that the previous scaler in this pod left behind.
    if socket.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
        let _ = std::fs::remove_file(socket);
    }
    UnixListener::bind(socket).map_err(|cause| StartError::Listen {
        place: socket.display().to_string(),
        flag: "--socket",
        cause,
    })
}

async fn bind_tcp(address: SocketAddr, flag: &'static str) -> Result<TcpListener, StartError> {
    TcpListener::bind(address).await.map_err(|cause| StartError::Listen {
        place: address.to_string(),
        flag,
        cause,
    })
}
