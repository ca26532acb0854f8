//! Starts the workers and the listening sockets, and drains them.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::accept::ListeningSocket;
use super::dynamic_listeners::{self, BindAddresses};
use super::in_flight::InFlight;
use super::state::{ListenerState, WorkerState};
use super::worker::Worker;
use crate::pipeline::Pipeline;
use crate::tcp::TcpProxy;

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping it stops the workers.
pub(crate) struct Server {
    workers: Arc<[Worker]>,
    open_sockets: InFlight,
    stop_accepting: CancellationToken,
    stop_workers: DropGuard,
}

impl Server {
    pub(crate) fn start(
        state: &Arc<ListenerState>,
        pipeline: &Pipeline,
        sockets: Vec<ListeningSocket>,
        addresses: BindAddresses,
        threads: NonZeroUsize,
    ) -> io::Result<Self> {
        let stop_workers = CancellationToken::new().drop_guard();
        let tcp = Arc::new(TcpProxy::new(pipeline.config.clone(), state.metrics.clone()));
        let start_worker = |number| {
            let state = WorkerState {
                listeners: state.clone(),
                pipeline: pipeline.for_worker(),
                tcp: tcp.clone(),
                draining: CancellationToken::new(),
            };
            Worker::start(number, state, stop_workers.token().clone())
        };
        let workers: Arc<[Worker]> = (0..threads.get()).map(start_worker).collect::<io::Result<_>>()?;
        let (open_sockets, stop_accepting) = (InFlight::default(), CancellationToken::new());
        for socket in sockets {
            socket.serve(&workers, &stop_accepting, &open_sockets)?;
        }
        workers[0].runtime.spawn(dynamic_listeners::reconcile(
            state.clone(),
            addresses,
            workers.clone(),
            stop_accepting.clone(),
            open_sockets.clone(),
        ));
        Ok(Self { workers, open_sockets, stop_accepting, stop_workers })
    }

    /// Stops accepting, and returns once every connection has finished its requests and closed.
    pub(crate) async fn drain(&self) {
        self.stop_accepting.cancel();
        for worker in self.workers.iter() {
            worker.state.draining.cancel();
        }
        // The sockets are counted first, because a closing socket still hands over the connections in its backlog.
        while self.open_sockets.count() > 0
            || self.workers.iter().any(|worker| worker.connections.count() > 0)
        {
            tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
        }
        self.stop_workers.token().cancel();
    }
}
