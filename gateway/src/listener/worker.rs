//! A thread with a runtime and upstream connections of its own, so that workers share no lock.

use std::io;
use std::sync::{Arc, mpsc};

use tokio::runtime::{self, Handle};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::connection;
use super::connection::Accepted;
use super::handshake::ListenerConfig;
use super::in_flight::InFlight;
use crate::http::coalesced_writer;
use crate::pipeline::Lanes;
use crate::router::live_config::Shared;
use crate::telemetry::metrics;

pub(crate) struct Worker {
    runtime: Handle,
    lanes: Arc<Lanes>,
    goodbye: watch::Sender<bool>,
    connections: InFlight,
    /// Connections that are neither closed nor past an HTTP/1 request.
    unsettled: InFlight,
    requests: InFlight,
}

impl Worker {
    pub(crate) fn start(number: usize, shared: Arc<Shared>, stop: CancellationToken) -> io::Result<Self> {
        let (started, worker) = mpsc::channel();
        std::thread::Builder::new().name(format!("gateway-{number}")).spawn(move || {
            match runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    started.send(Ok(Self::new(runtime.handle().clone(), &shared))).ok();
                    runtime.block_on(stop.cancelled());
                }
                Err(error) => _ = started.send(Err(error)),
            }
        })?;
        worker.recv().map_err(io::Error::other)?
    }

    fn new(runtime: Handle, shared: &Arc<Shared>) -> Self {
        let (goodbye, requests) = (watch::Sender::new(false), InFlight::default());
        coalesced_writer::count_in(requests.clone());
        Self {
            runtime,
            lanes: Arc::new(Lanes::new(shared.clone(), requests.clone(), goodbye.subscribe())),
            goodbye,
            connections: InFlight::default(),
            unsettled: InFlight::default(),
            requests,
        }
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(crate) fn serve(&self, entrance: ListenerConfig, accepted: Accepted) {
        let lanes = self.lanes.clone();
        let (open, unsettled) =
            ((self.connections.token(), metrics::connection_open()), self.unsettled.token());
        self.runtime.spawn(async move {
            connection::serve(lanes, entrance, accepted, unsettled).await;
            drop(open);
        });
    }

    /// Sends GOAWAY on HTTP/2 connections.
    pub(crate) fn start_drain(&self) {
        self.goodbye.send_replace(true);
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.count()
    }

    pub(crate) fn has_unsettled_connections(&self) -> bool {
        self.unsettled.count() > 0
    }

    pub(crate) fn has_requests(&self) -> bool {
        self.requests.count() > 0
    }
}
