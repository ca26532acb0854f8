//! A listening socket, and the task that deals its connections out to the workers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpListener;
use nix::sys::socket::{Backlog, listen, setsockopt, sockopt};
use tidegate_proto::Listener;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::sync::CancellationToken;

use super::connection::Accepted;
use super::handshake::ListenerConfig;
use super::in_flight::InFlightGuard;
use super::worker::Worker;
use super::{connection_limit, descriptors};
use crate::router::live_config::Shared;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) struct Port {
    entrance: ListenerConfig,
    socket: std::net::TcpListener,
    address: SocketAddr,
}

impl Port {
    pub(crate) fn open(
        shared: &Shared,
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
        let entrance =
            ListenerConfig { listener, tls: tls.then(|| shared.certificates.config(listener)).transpose()? };
        Ok(Self { entrance, address: socket.local_addr()?, socket })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Accepts on the first worker's thread until `stop`, and holds `open` until the socket is closed.
    pub(crate) fn serve(
        self,
        workers: Arc<[Worker]>,
        stop: CancellationToken,
        open: InFlightGuard,
    ) -> io::Result<()> {
        let runtime = workers[0].runtime().clone();
        let _entered = runtime.enter();
        // Tokio's own listener would register each connection here, before it is given to a worker.
        #[expect(unsafe_code, reason = "the descriptor must stay open, and the listener owns it")]
        let socket = unsafe { AsyncFd::register(TcpListener::from_std(self.socket))? };
        let hand_over = move |(stream, peer): (mio::net::TcpStream, _)| {
            let Some(idle_timeout) = descriptors::idle_timeout(&stream) else {
                return connection_limit::reject_at_once(stream, self.entrance.tls.is_some());
            };
            if let Some(worker) = workers.iter().min_by_key(|worker| worker.connections()) {
                worker.serve(self.entrance.clone(), Accepted { stream: stream.into(), peer, idle_timeout });
            }
        };
        runtime.spawn(async move {
            let accept = || socket.async_io(Interest::READABLE, TcpListener::accept);
            while let Some(accepted) = stop.run_until_cancelled(accept()).await {
                match accepted {
                    Ok(accepted) => hand_over(accepted),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection; is the limit on open files too low?");
                        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    }
                }
            }
            // Closing the socket would reset the connections that the kernel has already accepted.
            while let Ok(accepted) = socket.get_ref().accept() {
                hand_over(accepted);
            }
            drop(socket);
            drop(open);
        });
        Ok(())
    }
}
