//! Starts a scaler in a cluster: connects the engine to the watches, the writer, the election and the webhook.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kube::Client;
use tidegate_api::Key;
use tidegate_core::Observation;
use tidegate_scaler::{BackendChannels, Scaler, ScalerHandle};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::election::Election;
use crate::overviews::Overviews;
use crate::pages::Pages;
use crate::peers::Peers;
use crate::warnings::Warnings;
use crate::workloads::{UsersWorkloads, Workloads};
use crate::writer::Writer;
use crate::{
    certificates, events, gateway_api_version, leftovers, members, mirror, objects, pulls, rival, settings,
    webhook,
};

/// The Kubernetes Service in front of the gateways' internal listeners.
const INTERNAL_SERVICE: &str = "tidegate-internal";
const RETRY_AFTER: Duration = Duration::from_secs(1);
const CALL_TAKES: Duration = Duration::from_secs(10);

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
         stop it as docs/migrating.md says, and Tidegate will start"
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

/// Starts a scaler, and returns once it has seen everything that exists.
pub async fn start(config: Config) -> Result<Running, StartError> {
    let Config { pod, namespace, socket, webhook_listen, peer_listen } = config;
    let client = kube::Config::infer().await.map_err(kube::Error::InferConfig).and_then(mirror::client);
    let client = client.map_err(|error| StartError::NoCluster(error.into()))?;
    let gateway_listener = listen_at(&socket)?;
    let webhook_listener = listen_on(webhook_listen, "--webhook-listen").await?;
    let peer_listener = listen_on(peer_listen, "--peer-listen").await?;
    refuse_beside_knative(&client).await?;

    let (scaler, BackendChannels { observer, writes, sources, notices }) =
        Scaler::new(tidegate_scaler::Config::cluster(pod.clone(), Key::new(&namespace, INTERNAL_SERVICE)));
    let election = Election::new(&client, &namespace, &pod, &observer, &scaler);
    let link = scaler.handle();
    let mut tasks = JoinSet::new();
    tasks.spawn(scaler.run());
    let (warnings, publish_warnings) = Warnings::new(events::Publisher::new(client.clone(), pod.clone()));
    tasks.spawn(publish_warnings);
    tasks.spawn(gateway_api_version::watch(client.clone(), observer.clone()));

    let (settings, certificates, addresses) = tokio::join!(
        settings::follow(&client, &namespace, &observer, &warnings, election.leading.subscribe()),
        certificates::start(&client, &namespace),
        members::follow(&client, &namespace, &observer, election.watched_gateways.clone()),
    );
    let leading = election.leading.subscribe();
    let (workloads, upkeep) =
        Workloads::new(client.clone(), observer.clone(), settings.clone(), leading.clone());
    tasks.spawn(upkeep);
    tasks.spawn(leftovers::clear(client.clone(), settings.clone(), leading.clone()));
    let users = UsersWorkloads::new(client.clone(), observer.clone(), &workloads);
    tasks.spawn(crate::sources::run(client.clone(), observer.clone(), sources));
    let pages = Pages::default();
    tasks.spawn(pages.clone().run(client.clone(), observer.clone(), settings.clone()));
    let peers = Peers { link: link.clone(), certificates: certificates.clone() };
    let overviews = Overviews::new(
        peers.clone(),
        election.leader.subscribe(),
        addresses.clone(),
        peer_listen.port(),
        warnings.clone(),
    );
    tokio::join!(
        objects::watch(&client, &observer, &workloads, &users, &pages),
        workloads.synced(),
        webhook::start(&client, webhook_listener, certificates.clone(), settings, overviews.clone()),
    );
    users.synced().await;
    observer.observe(Observation::Synced);
    tracing::info!("in step with the cluster");

    tasks.spawn(webhook::probe(client.clone(), namespace, webhook_listen.port(), warnings));
    tasks.spawn(pulls::follow(client.clone(), observer.clone()));
    tasks.spawn(peers.clone().accept(peer_listener));
    tasks.spawn(peers.follow(
        election.leader.subscribe(),
        addresses,
        peer_listen.port(),
        election.look.clone(),
    ));
    tasks.spawn(Writer { client: client.clone(), workloads, users, observer, leading }.run(writes));
    tasks.spawn(events::publish(client, pod, notices));
    tasks.spawn(feed_gateways(gateway_listener, link));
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

async fn refuse_beside_knative(client: &Client) -> Result<(), StartError> {
    loop {
        match timeout(CALL_TAKES, rival::knative_controller(client)).await {
            Ok(Ok(None)) => return Ok(()),
            Ok(Ok(Some(deployment))) => return Err(StartError::KnativeIsRunning(deployment)),
            Ok(Err(error)) => tracing::warn!(%error, "waiting for the API server"),
            Err(_) => tracing::warn!("waiting for the API server to answer"),
        }
        sleep(RETRY_AFTER).await;
    }
}

async fn feed_gateways(listener: UnixListener, link: ScalerHandle) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => link.serve_gateway(stream).await,
            Err(_) => sleep(RETRY_AFTER).await,
        }
    }
}

fn listen_at(socket: &Path) -> Result<UnixListener, StartError> {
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

async fn listen_on(address: SocketAddr, flag: &'static str) -> Result<TcpListener, StartError> {
    TcpListener::bind(address).await.map_err(|cause| StartError::Listen {
        place: address.to_string(),
        flag,
        cause,
    })
}
