//! A listening socket, and the task that deals its connections out to the workers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{Backlog, listen};
use tidegate_proto::Listener;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::door::Entrance;
use super::tally::Token;
use super::worker::Worker;
use crate::shared::Shared;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) struct Port {
    entrance: Entrance,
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
        // The standard backlog would drop most of a burst.
        listen(&socket, Backlog::MAXALLOWABLE)?;
        let entrance =
            Entrance { listener, tls: tls.then(|| shared.certificates.config(listener)).transpose()? };
        Ok(Self { entrance, address: socket.local_addr()?, socket })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Accepts on the first worker's thread until `stop`, and holds `open` until the socket is closed.
    pub(super) fn serve(
        self,
        workers: Arc<[Worker]>,
        stop: CancellationToken,
        open: Token,
    ) -> io::Result<()> {
        let runtime = workers[0].runtime().clone();
        let _entered = runtime.enter();
        let (entrance, socket) = (self.entrance, TcpListener::from_std(self.socket)?);
        let hand_over = move |(stream, peer)| {
            if let Some(worker) = workers.iter().min_by_key(|worker| worker.connections()) {
                worker.serve(entrance.clone(), stream, peer);
            }
        };
        runtime.spawn(async move {
            while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
                match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                    Ok(accepted) => hand_over(accepted),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection; is the limit on open files too low?");
                        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    }
                }
            }
            // Closing the socket would reset the connections that the kernel has already accepted.
            if let Ok(socket) = socket.into_std() {
                while let Ok((stream, peer)) = socket.accept() {
                    if stream.set_nonblocking(true).is_ok() {
                        hand_over((stream, peer));
                    }
                }
            }
            drop(open);
        });
        Ok(())
    }
}
