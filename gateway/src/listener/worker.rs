//! A worker: a thread with a runtime and a connection pool of its own, so that workers share no lock.

use std::io;
use std::sync::{Arc, mpsc};

use tokio::runtime::{self, Handle};
use tokio_util::sync::CancellationToken;

use super::connection::{self, Accepted};
use super::in_flight::InFlight;
use super::state::WorkerState;
use crate::telemetry::GaugeGuard;

pub(super) struct Worker {
    pub(super) runtime: Handle,
    pub(super) state: Arc<WorkerState>,
    pub(super) connections: InFlight,
}

impl Worker {
    /// The thread runs until `stop` is cancelled.
    pub(super) fn start(number: usize, state: WorkerState, stop: CancellationToken) -> io::Result<Self> {
        let (started, runtime) = mpsc::channel();
        std::thread::Builder::new().name(format!("gateway-{number}")).spawn(move || {
            match runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    started.send(Ok(runtime.handle().clone())).ok();
                    runtime.block_on(stop.cancelled());
                }
                Err(error) => {
                    started.send(Err(error)).ok();
                }
            }
        })?;
        let runtime = runtime.recv().map_err(io::Error::other)??;
        Ok(Self { runtime, state: Arc::new(state), connections: InFlight::default() })
    }

    pub(super) fn serve(&self, accepted: Accepted) {
        let (state, in_flight) = (self.state.clone(), self.connections.guard());
        let open = GaugeGuard::new(&state.listeners.metrics.open_connections);
        self.runtime.spawn(async move {
            connection::serve(&state, accepted, in_flight).await;
            drop(open);
        });
    }
}
