//! A gateway's life: binding, following and shutting down.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use tidegate_proto::Listener;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::control_client::{self, FollowError};
use crate::listener::{Port, Server, descriptors};
use crate::router::live_config::Shared;
use crate::telemetry::metrics;

/// What a gateway needs before its scaler speaks.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where public routes are served. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// Where they are served with TLS, if anywhere.
    pub tls_listen: Option<SocketAddr>,
    /// Whether clients dial that very port, so that redirects name it.
    pub is_dialled_directly: bool,
    /// Where cluster-local routes are served, if anywhere.
    pub internal_listen: Option<SocketAddr>,
    /// How many worker threads; by default, one for each core.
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
    shared: Arc<Shared>,
    server: Arc<Server>,
    address: SocketAddr,
    tls_address: Option<SocketAddr>,
    internal_address: Option<SocketAddr>,
}

impl Gateway {
    /// Opens the ports and starts serving. Signals and the process stay the caller's.
    pub fn bind(config: Config) -> Result<Self, Error> {
        descriptors::raise_limit();
        // Pingora's own timers need a thread that wakes a hundred times a second, even when idle.
        pingora_timeout::fast_timeout::set_fast_timeout_to_tokio_threshold(Some(Default::default()));

        let shared = Arc::new(Shared::new());
        let open = |listener, tls, address, flag| {
            Port::open(&shared, listener, tls, address).map_err(|cause| Error::Listen {
                address,
                flag,
                cause,
            })
        };
        let public = open(Listener::Public, false, config.listen, "--listen")?;
        let tls = config.tls_listen.map(|at| open(Listener::Public, true, at, "--tls-listen")).transpose()?;
        let internal = config
            .internal_listen
            .map(|at| open(Listener::Internal, false, at, "--internal-listen"))
            .transpose()?;
        let address = public.address();
        let [tls_address, internal_address] = [&tls, &internal].map(|port| port.as_ref().map(Port::address));

        if let Some(tls) = tls_address.filter(|_| config.is_dialled_directly) {
            shared.https_port.get_or_init(|| tls.port());
        }
        let threads = config.threads.or_else(|| std::thread::available_parallelism().ok());
        let ports = [Some(public), tls, internal].into_iter().flatten().collect();
        let server = Server::start(&shared, ports, address.ip(), threads.unwrap_or(NonZeroUsize::MIN))
            .map_err(Error::Workers)?;
        metrics::register(&shared);

        for (listener, address) in
            [("public", Some(address)), ("tls", tls_address), ("internal", internal_address)]
        {
            if let Some(address) = address {
                tracing::info!(%listener, %address, "listening");
            }
        }
        Ok(Self { shared, server: Arc::new(server), address, tls_address, internal_address })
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

    /// Applies one scaler connection's updates and sends it reports, until the scaler closes it.
    /// Follow one connection at a time.
    pub async fn follow(&self, stream: impl AsyncRead + AsyncWrite) -> Result<(), FollowError> {
        control_client::follow(&self.shared, stream).await
    }

    /// Whether it has had its first table.
    pub fn is_ready(&self) -> bool {
        self.shared.is_ready()
    }

    /// Goes on accepting, but asks each HTTP/1 client to close its connection after its next response.
    pub fn end_keep_alive(&self) {
        self.shared.end_keep_alive();
    }

    /// Stops accepting, and returns once every running and held request has ended. Keep following
    /// the scaler meanwhile: held requests need it.
    pub async fn shutdown(&self) {
        self.end_keep_alive();
        self.server.drain().await;
    }
}
