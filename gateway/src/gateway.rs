//! The gateway's public handle. It puts the parts together, and starts and stops them.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_activator::Activator;
use tidegate_plugin::{Registry, Services};
use tidegate_proto::Listener;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::control_client::{self, ScalerError};
use crate::control_plane::ControlPlane;
use crate::file_limits;
use crate::listener::{BindAddresses, ListenerState, ListeningSocket, Server};
use crate::pipeline::Pipeline;
use crate::router::{ClusterLocalRoutes, ConfigStore, LiveConfig, RuleBuilder};
use crate::telemetry::Metrics;

/// Four workers serve more than a small cluster's apps can. Each further one costs memory and connections to apps, and
/// finds less to do each time that it wakes.
const MAX_DEFAULT_THREADS: NonZeroUsize = NonZeroUsize::new(4).expect("it is not zero");

/// What a gateway needs before it has heard from its scaler.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where public routes are served. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// Where they are served with TLS, if anywhere.
    pub tls_listen: Option<SocketAddr>,
    /// Whether clients connect to the TLS port itself, and not through a Service. Redirects to HTTPS then name it.
    pub is_dialled_directly: bool,
    /// Where cluster-local routes are served, if anywhere.
    pub internal_listen: Option<SocketAddr>,
    /// How many worker threads; by default, one for each core that the process may use, and at most four.
    pub threads: Option<NonZeroUsize>,
}

/// Why a gateway could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A port could not be opened.
    #[error("cannot listen on {address}: {cause}; free that port, or choose another with {flag}")]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// The flag that sets it.
        flag: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// A worker thread could not be started.
    #[error("cannot start the worker threads: {0}; try fewer with --threads")]
    Workers(io::Error),
}

/// A running gateway. Clones are handles to the same one, which stops when the last is dropped.
#[derive(Clone)]
pub struct Gateway {
    control_plane: Arc<ControlPlane>,
    server: Arc<Server>,
    /// Plugins reach this through weak references, so it is kept alive here.
    _subrequests: Arc<Pipeline>,
    address: SocketAddr,
    tls_address: Option<SocketAddr>,
    internal_address: Option<SocketAddr>,
}

impl Gateway {
    /// Opens the ports and starts serving, with the built-in plugin types. Signals and the process stay the caller's.
    pub fn bind(config: Config) -> Result<Self, Error> {
        Self::bind_with_plugins(config, tidegate_builtin::registry())
    }

    /// The same with the plugin types of `registry`, which should be the scaler's too.
    pub fn bind_with_plugins(config: Config, registry: Registry) -> Result<Self, Error> {
        file_limits::raise_limit();
        let metrics = Arc::new(Metrics::new());
        let listeners = Arc::new(ListenerState::new(metrics.clone()));

        let mut sockets = Vec::new();
        let mut bind = |listener, tls, address, flag| {
            let socket = ListeningSocket::bind(&listeners, listener, tls, address)
                .map_err(|cause| Error::Listen { address, flag, cause })?;
            let bound = socket.address();
            sockets.push(socket);
            Ok(bound)
        };
        let address = bind(Listener::Public, false, config.listen, "--listen")?;
        let tls_address = config
            .tls_listen
            .map(|address| bind(Listener::Public, true, address, "--tls-listen"))
            .transpose()?;
        let internal_address = config
            .internal_listen
            .map(|address| bind(Listener::Internal, false, address, "--internal-listen"))
            .transpose()?;

        let live_config = Arc::new(LiveConfig::default());
        let pipeline = Arc::new(Pipeline::new(live_config.clone(), metrics.clone()));
        let threads = config.threads.unwrap_or_else(default_threads);
        let addresses =
            BindAddresses { public: address.ip(), internal: internal_address.map(|address| address.ip()) };
        let server =
            Server::start(&listeners, &pipeline, sockets, addresses, threads).map_err(Error::Workers)?;

        let activator = Activator::new();
        let store = ConfigStore::new(activator.clone(), rule_builder(registry, &live_config, &pipeline));
        let control_plane = Arc::new(ControlPlane {
            activator,
            config: live_config,
            listeners,
            metrics,
            store: Mutex::new(store),
            default_https_port: tls_address
                .filter(|_| config.is_dialled_directly)
                .map(|address| address.port()),
        });
        control_plane.export_metrics();

        for (listener, address) in
            [("public", Some(address)), ("tls", tls_address), ("internal", internal_address)]
        {
            if let Some(address) = address {
                tracing::info!(%listener, %address, "listening");
            }
        }
        let server = Arc::new(server);
        Ok(Self { control_plane, server, _subrequests: pipeline, address, tls_address, internal_address })
    }

    /// The address for TLS, with the real port.
    pub fn tls_address(&self) -> Option<SocketAddr> {
        self.tls_address
    }

    /// The public address, with the real port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The internal address, with the real port.
    pub fn internal_address(&self) -> Option<SocketAddr> {
        self.internal_address
    }

    /// Applies the updates of one connection to the scaler and sends it reports, until the scaler closes it. Only one
    /// call may run at a time.
    pub async fn sync_with_scaler(&self, stream: impl AsyncRead + AsyncWrite) -> Result<(), ScalerError> {
        control_client::sync(&self.control_plane, stream).await
    }

    /// Whether it has had its first table.
    pub fn is_ready(&self) -> bool {
        self.control_plane.config.is_ready()
    }

    /// Goes on accepting, but asks each HTTP/1 client to close its connection after its next response.
    pub fn end_keep_alive(&self) {
        self.control_plane.listeners.end_keep_alive();
    }

    /// Stops accepting, and returns once every running and held request has ended and its spans have been sent. Stay
    /// in sync with the scaler meanwhile, since held requests need it.
    pub async fn shutdown(&self) {
        self.end_keep_alive();
        self.server.drain().await;
        let tracer = self.control_plane.config.settings.load().tracer.clone();
        if let Some(tracer) = tracer {
            tokio::task::spawn_blocking(move || tracer.shutdown()).await.ok();
        }
    }
}

/// The standard library's count respects the CPU limit of the process's cgroup, rounded down.
fn default_threads() -> NonZeroUsize {
    std::thread::available_parallelism().map_or(NonZeroUsize::MIN, |cores| cores.min(MAX_DEFAULT_THREADS))
}

fn rule_builder(registry: Registry, config: &Arc<LiveConfig>, subrequests: &Arc<Pipeline>) -> RuleBuilder {
    let sender = Arc::downgrade(subrequests);
    let routes = Arc::new(ClusterLocalRoutes { config: Arc::downgrade(config), sender: sender.clone() });
    let services =
        Services::new(prometheus::default_registry().clone(), file_limits::max_plugin_requests(), routes);
    RuleBuilder::new(registry, services, sender)
}
