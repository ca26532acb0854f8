//! Ports, worker threads and connections.
//!
//! Pingora's own server is not used: it takes the process's signals, sleeps out its whole grace
//! period, and survives a port that it could not open.

mod accept;
pub(crate) mod certificates;
mod connection;
mod connection_limit;
mod dynamic_listeners;
mod handshake;
mod in_flight;
pub(crate) mod watchdog;
mod worker;

use std::io;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use self::accept::Port;
pub(crate) use self::handshake::ConnectionInfo;
pub(crate) use self::in_flight::{InFlight, InFlightGuard};
use self::worker::Worker;
pub(crate) use crate::file_limits as descriptors;
pub(crate) use crate::http::socket::{Socket, client_leaves};
use crate::router::live_config::Shared;

/// How long a drained server waits for connections that are new, or are still saying goodbye.
const LINGER: Duration = Duration::from_secs(1);
const DRAIN_POLL: Duration = Duration::from_millis(5);

pub(crate) struct Server {
    workers: Arc<[Worker]>,
    open_ports: InFlight,
    stop_accepting: CancellationToken,
    stop_workers: CancellationToken,
}

impl Server {
    /// The ports of Gateways are opened at `own_address`.
    pub(crate) fn start(
        shared: &Arc<Shared>,
        ports: Vec<Port>,
        own_address: IpAddr,
        threads: NonZeroUsize,
    ) -> io::Result<Self> {
        let stop_workers = CancellationToken::new();
        let stop_on_failure = stop_workers.clone().drop_guard();
        let workers = (0..threads.get()).map(|n| Worker::start(n, shared.clone(), stop_workers.clone()));
        let server = Self {
            workers: workers.collect::<io::Result<_>>()?,
            open_ports: InFlight::default(),
            stop_accepting: CancellationToken::new(),
            stop_workers: stop_on_failure.disarm(),
        };
        for port in ports {
            port.serve(server.workers.clone(), server.stop_accepting.clone(), server.open_ports.token())?;
        }
        let Self { workers, stop_accepting, open_ports, .. } = &server;
        let own = dynamic_listeners::follow(
            shared.clone(),
            own_address,
            workers.clone(),
            stop_accepting.clone(),
            open_ports.clone(),
        );
        workers[0].runtime().spawn(own);
        Ok(server)
    }

    pub(crate) async fn drain(&self) {
        self.stop_accepting.cancel();
        self.workers.iter().for_each(Worker::start_drain);
        let mut last_busy = Instant::now();
        loop {
            // In the order in which work moves, so that none slips between two counts.
            let unsettled =
                self.open_ports.count() > 0 || self.workers.iter().any(Worker::has_unsettled_connections);
            if self.workers.iter().any(Worker::has_requests) {
                last_busy = Instant::now();
            } else if !unsettled || last_busy.elapsed() >= LINGER {
                break;
            }
            tokio::time::sleep(DRAIN_POLL).await;
        }
        self.stop_workers.cancel();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop_workers.cancel();
    }
}
