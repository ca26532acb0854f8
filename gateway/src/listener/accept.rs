//! A listening socket, and the task that hands its connections to the workers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use nix::sys::socket::{Backlog, listen, setsockopt, sockopt};
use tidegate_proto::Listener;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::sync::CancellationToken;

use super::connection::Accepted;
use super::handshake::ListenerConfig;
use super::in_flight::InFlightGuard;
use super::state::ListenerState;
use super::worker::Worker;
use crate::file_limits;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) struct ListeningSocket {
    config: ListenerConfig,
    socket: std::net::TcpListener,
    address: SocketAddr,
}

impl ListeningSocket {
    pub(crate) fn bind(
        state: &ListenerState,
        listener: Listener,
        tls: bool,
        address: SocketAddr,
    ) -> io::Result<Self> {
        let socket = std::net::TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        // Its connections inherit this.
        setsockopt(&socket, sockopt::TcpNoDelay, &true)?;
        // The standard backlog would drop most of a burst.
        listen(&socket, Backlog::MAXALLOWABLE)?;
        let tls = if tls { Some(state.certificates.server_config(listener)?) } else { None };
        Ok(Self { config: ListenerConfig { listener, tls }, address: socket.local_addr()?, socket })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Accepts on the first worker's thread until `stop` is cancelled. It holds `open` until the socket is closed.
    pub(super) fn serve(
        self,
        workers: Arc<[Worker]>,
        stop: CancellationToken,
        open: InFlightGuard,
    ) -> io::Result<()> {
        let runtime = workers[0].runtime.clone();
        let _entered = runtime.enter();
        // Tokio's own listener would register each connection with this runtime, and not with its worker's.
        #[expect(unsafe_code, reason = "the descriptor must stay open, and the listener owns it")]
        let socket = unsafe { AsyncFd::register(TcpListener::from_std(self.socket))? };
        runtime.spawn(async move {
            let accept = || socket.async_io(Interest::READABLE, TcpListener::accept);
            while let Some(accepted) = stop.run_until_cancelled(accept()).await {
                match accepted {
                    Ok((stream, peer)) => dispatch(&workers, &self.config, stream, peer),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection; is the limit on open files too low?");
                        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    }
                }
            }
            // Closing the socket would reset the connections that the kernel has already accepted.
            while let Ok((stream, peer)) = socket.get_ref().accept() {
                dispatch(&workers, &self.config, stream, peer);
            }
            drop(socket);
            drop(open);
        });
        Ok(())
    }
}

/// Gives a connection to the worker that has the fewest.
fn dispatch(workers: &[Worker], config: &ListenerConfig, stream: TcpStream, peer: SocketAddr) {
    let Some(worker) = workers.iter().min_by_key(|worker| worker.connections.count()) else { return };
    match file_limits::idle_timeout(&stream) {
        Some(idle_timeout) => {
            worker.serve(Accepted { stream: stream.into(), peer, config: config.clone(), idle_timeout })
        }
        None => worker.state.listeners.limits.reject_at_once(stream, config.tls.is_some()),
    }
}
