//! The admin listener and its connections.

use std::collections::VecDeque;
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
use tokio::task::AbortHandle;

use crate::control::ControlResponse;
use crate::routes::{self, Handlers};

/// A connection beyond this limit closes the oldest one. Idle connections can thus neither exhaust the process's
/// file descriptors nor lock out the kubelet's probes.
const MAX_CONNECTIONS: usize = 64;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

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
    handlers: Handlers,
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
                handlers: Handlers::default(),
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
        F: Future<Output = ControlResponse> + Send + 'static,
    {
        self.handlers.control = Some(Box::new(move |method, path| Box::pin(handler(method, path))));
        self
    }

    /// Serves the dashboard to callers on loopback. `overview` gives its JSON, or the reason why there is none.
    pub fn with_dashboard<F>(mut self, overview: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        self.handlers.overview = Some(Box::new(move || Box::pin(overview())));
        self
    }

    /// Serves the dashboard's routes too. `routes` is given the request's query.
    pub fn with_routes<F>(mut self, routes: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        self.handlers.routes = Some(Box::new(move |query| Box::pin(routes(query))));
        self
    }

    /// Adds these to the default registry's metrics at each scrape.
    pub fn with_metrics<F>(mut self, metrics: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Vec<MetricFamily>> + Send + 'static,
    {
        self.handlers.metrics = Some(Box::new(move || Box::pin(metrics())));
        self
    }

    /// Serves the JSON that `report` gives at `path`. Like the metrics, it is for any caller.
    pub fn with_report(
        mut self,
        path: &'static str,
        report: impl Fn() -> String + Send + Sync + 'static,
    ) -> Self {
        self.handlers.report = Some((path, Box::new(report)));
        self
    }

    /// Makes `/healthz` fail once this task has ended, so that the process is restarted.
    pub fn with_critical_task(mut self, task: AbortHandle) -> Self {
        self.handlers.critical_task = Some(task);
        self
    }

    /// Serves for ever. `/readyz` asks `ready` each time.
    pub async fn serve(self, ready: impl Fn() -> bool + Send + Sync + 'static) {
        let (ready, handlers) = (Arc::new(ready), Arc::new(self.handlers));
        let mut connections = VecDeque::<AbortHandle>::new();
        loop {
            let Ok((stream, peer)) = self.listener.accept().await else {
                // The usual cause is a lack of file descriptors, so an immediate retry would only spin.
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            let (ready, handlers) = (ready.clone(), handlers.clone());
            let service = service_fn(move |request: Request<_>| {
                // No path reads a body.
                let request = request.map(|_body| ());
                let (ready, handlers) = (ready.clone(), handlers.clone());
                async move { Ok::<_, Infallible>(routes::handle(request, peer.ip(), &*ready, &handlers).await) }
            });
            // Hyper enforces its timeout for reading a request head only if it is given a timer.
            let connection = tokio::spawn(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(stream), service),
            );
            connections.retain(|connection| !connection.is_finished());
            connections.push_back(connection.abort_handle());
            if connections.len() > MAX_CONNECTIONS
                && let Some(oldest) = connections.pop_front()
            {
                oldest.abort();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;
    use tokio::sync::oneshot;

    use super::*;

    async fn healthz_status(address: SocketAddr) -> String {
        let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
        stream.read_to_string(&mut response).await.unwrap();
        response[9..12].into()
    }

    #[tokio::test]
    async fn liveness_fails_once_the_critical_task_has_panicked() {
        let (trigger, triggered) = oneshot::channel();
        let task = tokio::spawn(async { assert!(triggered.await.is_err(), "a fault") });
        let admin = Admin::bind(([127, 0, 0, 1], 0).into()).unwrap().with_critical_task(task.abort_handle());
        let address = admin.address();
        tokio::spawn(admin.serve(|| true));
        assert_eq!(healthz_status(address).await, "200");
        trigger.send(()).unwrap();
        assert!(task.await.unwrap_err().is_panic());
        assert_eq!(healthz_status(address).await, "503");
    }

    #[tokio::test]
    async fn the_oldest_idle_connection_is_closed_to_admit_a_probe() {
        let admin = Admin::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = admin.address();
        tokio::spawn(admin.serve(|| true));
        let mut idle = Vec::new();
        for _ in 0..MAX_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert_eq!(healthz_status(address).await, "200");
        // Hyper would close the connection itself after 30 s, so the test must give up before that.
        let closed =
            tokio::time::timeout(Duration::from_secs(20), idle[0].read(&mut [0])).await.map(Result::ok);
        assert_eq!(closed, Ok(Some(0)));
    }
}
