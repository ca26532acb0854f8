//! The admin listener and its connections.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::routes;

/// Why the admin port could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; free that port, or choose another with --admin-listen")]
pub struct Error {
    address: SocketAddr,
    cause: io::Error,
}

/// An open admin port.
#[derive(Debug)]
pub struct Admin {
    listener: TcpListener,
    address: SocketAddr,
}

impl Admin {
    /// Opens the port. It must be called inside a Tokio runtime.
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        let open = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok(Self { address: listener.local_addr()?, listener: TcpListener::from_std(listener)? })
        };
        let admin = open().map_err(|cause| Error { address, cause })?;
        tracing::info!(listener = %"admin", address = %admin.address, "listening");
        Ok(admin)
    }

    /// The address, with the real port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves for ever. `/readyz` asks `ready` each time.
    pub async fn serve(self, ready: impl Fn() -> bool + Send + Sync + 'static) {
        let ready = Arc::new(ready);
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                // Out of descriptors, most likely: trying again at once would only spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let ready = ready.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(routes::answer(&request, &*ready)))
            });
            // The timer turns on hyper's deadline for request heads.
            tokio::spawn(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(stream), service),
            );
        }
    }
}
