//! A pool of upstreams, whose state the embedding proxy reports.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_activator::{Activator, Gate};
use tidegate_proto::{
    Endpoint, EndpointId, Hold, Pool, PoolId, PoolLabels, PoolState, Protocol, Stop, Timeouts,
};

const DEFAULT_HOLD: Hold = Hold { max_held: 1000, timeout: Duration::from_secs(60) };
/// Only the gateway enforces a pool's timeouts.
const NO_TIMEOUTS: Timeouts = Timeouts { total: Duration::MAX, response_start: None, idle: None };

/// Interchangeable upstreams. It starts with none, and holds requests until it has one. Clones are the same pool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UpstreamPool {
    pub(crate) gate: Arc<Gate>,
    config: Arc<Mutex<Config>>,
}

#[derive(Debug)]
struct Config {
    name: String,
    addresses: Vec<SocketAddr>,
    is_stopped: bool,
    concurrency: Option<u32>,
    hold: Hold,
}

impl UpstreamPool {
    /// A pool that holds up to 1,000 requests, each for up to a minute. Its stop page shows `name`.
    pub fn new(name: &str) -> Self {
        let config = Config {
            name: name.into(),
            addresses: Vec::new(),
            is_stopped: false,
            concurrency: None,
            hold: DEFAULT_HOLD,
        };
        let gate = Gate::new(&Activator::new(), PoolId::new(name));
        gate.configure(Some(&config.to_pool()));
        Self { gate, config: Arc::new(Mutex::new(config)) }
    }

    /// The same with other limits on held requests.
    pub fn with_hold(self, max_held: u32, timeout: Duration) -> Self {
        self.update(|config| config.hold = Hold { max_held, timeout });
        self
    }

    /// The same with a limit on the requests that each endpoint runs at once. Further ones are held.
    pub fn with_concurrency(self, limit: u32) -> Self {
        self.update(|config| config.concurrency = Some(limit));
        self
    }

    /// Says which endpoints are up, and ends a stop. With none, requests are held.
    pub fn set_endpoints(&self, addresses: impl IntoIterator<Item = SocketAddr>) {
        let addresses = addresses.into_iter().collect();
        self.update(|config| {
            config.addresses = addresses;
            config.is_stopped = false;
        });
    }

    /// Answers held and new requests with the stop page. Running ones carry on.
    pub fn stop(&self) {
        self.update(|config| config.is_stopped = true);
    }

    /// How many requests are held. More than none is the sign to start an upstream.
    pub fn held(&self) -> u32 {
        let (held, _) = self.gate.occupancy();
        held
    }

    /// How many requests are running. Once none is, an endpoint that was removed can be shut down.
    pub fn running(&self) -> u32 {
        let (_, running) = self.gate.occupancy();
        running
    }

    /// The gate is configured under the lock, so that of two concurrent updates it keeps the later.
    fn update(&self, change: impl FnOnce(&mut Config)) {
        let mut config = self.config.lock();
        change(&mut config);
        self.gate.configure(Some(&config.to_pool()));
    }
}

impl Config {
    fn to_pool(&self) -> Pool {
        let endpoint = |&address: &SocketAddr| Endpoint {
            id: EndpointId::new(address.to_string()),
            name: None,
            address,
            slots: self.concurrency,
            draining: false,
            expired: false,
        };
        let stop = || Stop { name: self.name.clone(), ..Stop::default() };
        Pool {
            labels: PoolLabels::default(),
            protocol: Protocol::Http1,
            timeouts: NO_TIMEOUTS,
            hold: self.hold,
            state: if self.is_stopped { PoolState::Stopped(stop()) } else { PoolState::Serving },
            endpoints: self.addresses.iter().map(endpoint).collect(),
            starting: 0,
            contended: false,
            broken: None,
        }
    }
}
