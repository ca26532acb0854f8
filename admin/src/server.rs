//! The admin listener and its connections.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::proto::MetricFamily;
use tokio::net::TcpListener;

use crate::control::Outcome;
use crate::routes::{self, Extras};

/// Why the admin port could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; free that port, or choose another with --admin-listen")]
pub struct Error {
    address: SocketAddr,
    cause: io::Error,
}

/// An open admin port.
pub struct Admin {
    listener: TcpListener,
    address: SocketAddr,
    extras: Extras,
}

impl Admin {
    /// Opens the port. It must be called inside a Tokio runtime.
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        let open = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok(Self {
                address: listener.local_addr()?,
                listener: TcpListener::from_std(listener)?,
                extras: Extras::default(),
            })
        };
        let admin = open().map_err(|cause| Error { address, cause })?;
        tracing::info!(listener = %"admin", address = %admin.address, "listening");
        Ok(admin)
    }

    /// The address, with the real port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Hands the method and the rest of the path of each request under `/control/` to `handler`, unless it
    /// comes from another machine or a browser. Without this, the port changes nothing.
    pub fn with_control<F>(mut self, handler: impl Fn(Method, String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.extras.control = Some(Arc::new(move |method, path| Box::pin(handler(method, path))));
        self
    }

    /// Serves the dashboard to callers on loopback. `overview` gives its JSON, or a sentence on why not.
    pub fn with_dashboard<F>(mut self, overview: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        self.extras.overview = Some(Box::new(move || Box::pin(overview())));
        self
    }

    /// Adds these to the default registry's metrics at each scrape.
    pub fn with_metrics<F>(mut self, metrics: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Vec<MetricFamily>> + Send + 'static,
    {
        self.extras.metrics = Some(Box::new(move || Box::pin(metrics())));
        self
    }

    /// Serves for ever. `/readyz` asks `ready` each time.
    pub async fn serve(self, ready: impl Fn() -> bool + Send + Sync + 'static) {
        let (ready, extras) = (Arc::new(ready), Arc::new(self.extras));
        loop {
            let Ok((stream, peer)) = self.listener.accept().await else {
                // Out of descriptors, most likely: trying again at once would only spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (ready, extras) = (ready.clone(), extras.clone());
            let service = service_fn(move |request: Request<_>| {
                let (request, ready, extras) = (request.map(drop), ready.clone(), extras.clone());
                async move { Ok::<_, Infallible>(routes::answer(request, peer.ip(), &*ready, &extras).await) }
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
