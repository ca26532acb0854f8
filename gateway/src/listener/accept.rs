//! A listening address. Each worker accepts on a socket of its own, among which the kernel spreads the connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use nix::sys::socket::{Backlog, listen};
use socket2::{Domain, SockRef, Socket, Type};
use tidegate_proto::Listener;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::sync::CancellationToken;

use super::connection::Accepted;
use super::handshake::ListenerConfig;
use super::in_flight::{InFlight, InFlightGuard};
use super::state::ListenerState;
use super::tls_config::TlsConfigs;
use super::worker::Worker;
use crate::file_limits;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// A worker keeps a new connection unless it already has this many percent more than another worker. Handing it over
/// wakes a second thread, but a few long connections must not all land on one.
const MAX_SURPLUS_PERCENT: usize = 25;

pub(crate) struct ListeningSocket {
    config: ListenerConfig,
    socket: std::net::TcpListener,
    address: SocketAddr,
}

/// One worker's socket on a listening address.
struct Acceptor {
    socket: AsyncFd<TcpListener>,
    config: ListenerConfig,
    workers: Arc<[Worker]>,
    /// The index of the worker on whose thread it runs.
    own: usize,
}

impl ListeningSocket {
    pub(crate) fn bind(
        state: &ListenerState,
        listener: Listener,
        tls: bool,
        address: SocketAddr,
    ) -> io::Result<Self> {
        let socket = std::net::TcpListener::bind(address)?;
        start_listening(&socket)?;
        let tls =
            if tls { Some(Arc::new(TlsConfigs::new(state.certificates.resolver(listener))?)) } else { None };
        Ok(Self { config: ListenerConfig { listener, tls }, address: socket.local_addr()?, socket })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Accepts until `stop` is cancelled. Each socket counts in `open` until it is closed.
    pub(super) fn serve(
        self,
        workers: &Arc<[Worker]>,
        stop: &CancellationToken,
        open: &InFlight,
    ) -> io::Result<()> {
        let mut sockets =
            (1..workers.len()).map(|_| self.another_socket()).collect::<io::Result<Vec<_>>>()?;
        sockets.push(self.socket);
        for (own, socket) in sockets.into_iter().enumerate() {
            let _entered = workers[own].runtime.enter();
            // Tokio's own listener would register each connection with this runtime, even one that is handed over.
            #[expect(unsafe_code, reason = "the descriptor must stay open, and the listener owns it")]
            let socket = unsafe { AsyncFd::register(TcpListener::from_std(socket))? };
            let acceptor = Acceptor { socket, config: self.config.clone(), workers: workers.clone(), own };
            tokio::spawn(acceptor.run(stop.clone(), open.guard()));
        }
        Ok(())
    }

    /// The first socket was bound without `SO_REUSEPORT`, so that a port which another process has is still an error.
    fn another_socket(&self) -> io::Result<std::net::TcpListener> {
        SockRef::from(&self.socket).set_reuse_port(true)?;
        let socket = Socket::new(Domain::for_address(self.address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(true)?;
        socket.bind(&self.address.into())?;
        let socket = socket.into();
        start_listening(&socket)?;
        Ok(socket)
    }
}

impl Acceptor {
    async fn run(self, stop: CancellationToken, open: InFlightGuard) {
        stop.run_until_cancelled(self.accept_for_ever()).await;
        // Closing the socket would reset the connections that the kernel has already accepted.
        while let Ok((stream, peer)) = self.socket.get_ref().accept() {
            self.dispatch(stream, peer);
        }
        drop(self);
        drop(open);
    }

    async fn accept_for_ever(&self) {
        loop {
            match self.socket.async_io(Interest::READABLE, TcpListener::accept).await {
                Ok((stream, peer)) => self.dispatch(stream, peer),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection; is the limit on open files too low?");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    fn dispatch(&self, stream: TcpStream, peer: SocketAddr) {
        let (worker, config) = (self.choose_worker(), self.config.clone());
        match file_limits::idle_timeout(&stream) {
            Some(idle_timeout) => {
                worker.serve(Accepted { stream: stream.into(), peer, config, idle_timeout })
            }
            None => worker.state.listeners.limits.reject_at_once(stream, config.is_plain_http()),
        }
    }

    fn choose_worker(&self) -> &Worker {
        let own = &self.workers[self.own];
        let least_busy = self.workers.iter().min_by_key(|worker| worker.connections.count()).unwrap_or(own);
        let tolerated = least_busy.connections.count() * (100 + MAX_SURPLUS_PERCENT) / 100;
        if own.connections.count() > tolerated { least_busy } else { own }
    }
}

fn start_listening(socket: &std::net::TcpListener) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    // Its connections inherit this.
    SockRef::from(socket).set_tcp_nodelay(true)?;
    // The standard backlog would drop most of a burst.
    Ok(listen(socket, Backlog::MAXALLOWABLE)?)
}
