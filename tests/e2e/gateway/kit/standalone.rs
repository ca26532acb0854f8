//! `tidegate gateway`, with the test as its scaler.

use std::net::SocketAddr;
use std::ops::Deref;
use std::time::Duration;

use tidegate_proto::{
    Endpoint, EndpointId, Hold, Listener, Pool, PoolId, PoolLabels, PoolState, Protocol, Report, Route,
    RouteId, Rule, Target, Timeouts, Update, VirtualHost,
};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::harness::{Setup, Tidegate, host, soon};

const LONG_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Standalone {
    pub process: Tidegate,
    socket: UnixListener,
    connection: Option<BufReader<UnixStream>>,
    version: u64,
}

impl Standalone {
    /// Serves the pool as the Service `app`. With one worker, a test knows which connection to the app is
    /// reused.
    pub async fn one_worker(pool: Pool) -> Self {
        let mut gateway = Self::start(&["--threads", "1"]).await;
        gateway.set("app", pool).await;
        gateway
    }

    /// Serves each pool as the Service of its name.
    pub async fn serving<const N: usize>(pools: [(&str, Pool); N]) -> Self {
        let mut gateway = Self::start(&[]).await;
        for (name, pool) in pools {
            gateway.set(name, pool).await;
        }
        gateway
    }

    /// Starts a gateway that has no route table yet.
    pub async fn start(args: &[&str]) -> Self {
        let mut process = Setup::gateway_alone().args(args).spawn();
        let socket = UnixListener::bind(process.path("scaler.sock")).unwrap();
        process.wait_listening().await;
        Self { process, socket, connection: None, version: 0 }
    }

    /// Sets the pool of this name, and a route to it.
    pub async fn set(&mut self, name: &str, mut pool: Pool) -> Report {
        pool.labels = PoolLabels { namespace: "default".into(), service: name.into(), revision: name.into() };
        let routes = [(RouteId::new(name), Some(route(name, name)))].into();
        self.update(Update { routes, pools: [(PoolId::new(name), Some(pool))].into(), ..Update::default() })
            .await
    }

    /// Sends an update, and returns the report that acknowledges it.
    pub async fn update(&mut self, update: Update) -> Report {
        self.version += 1;
        let version = self.version;
        let update = Update { version, complete: update.complete || version == 1, ..update };
        self.send_line(&serde_json::to_string(&update).unwrap()).await;
        self.report(|report| report.applied == version).await
    }

    pub async fn send_line(&mut self, line: &str) {
        self.connection().await.write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    /// Reads reports until one passes `test`.
    pub async fn report(&mut self, test: impl Fn(&Report) -> bool) -> Report {
        soon("a report", async {
            loop {
                let mut line = String::new();
                self.connection().await.read_line(&mut line).await.unwrap();
                let report = serde_json::from_str(&line).unwrap();
                if test(&report) {
                    return report;
                }
            }
        })
        .await
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
        self.version = 0;
    }

    async fn connection(&mut self) -> &mut BufReader<UnixStream> {
        if self.connection.is_none() {
            let (stream, _) = soon("the gateway to connect", self.socket.accept()).await.unwrap();
            self.connection = Some(BufReader::new(stream));
        }
        self.connection.as_mut().unwrap()
    }
}

impl Deref for Standalone {
    type Target = Tidegate;

    fn deref(&self) -> &Tidegate {
        &self.process
    }
}

/// An HTTP/1.1 pool with no limit that a test could reach.
pub fn pool(addresses: &[SocketAddr]) -> Pool {
    Pool {
        labels: PoolLabels::default(),
        protocol: Protocol::Http1,
        timeouts: Timeouts { total: LONG_TIMEOUT, response_start: None, idle: None },
        hold: Hold { max_held: 1000, timeout: LONG_TIMEOUT },
        state: PoolState::Serving,
        endpoints: addresses
            .iter()
            .enumerate()
            .map(|(n, &address)| endpoint(&n.to_string(), address))
            .collect(),
        starting: 0,
        contended: false,
        broken: None,
    }
}

pub fn endpoint(id: &str, address: SocketAddr) -> Endpoint {
    Endpoint { id: EndpointId::new(id), name: None, address, slots: None, draining: false, expired: false }
}

pub fn route(service: &str, pool: &str) -> Route {
    let rule = Rule { split: vec![Target { pool: PoolId::new(pool), weight: 1 }], ..Rule::default() };
    Route {
        hosts: vec![VirtualHost {
            listener: Listener::Public,
            names: vec![host(service)],
            rules: vec![rule],
        }],
        ..Route::default()
    }
}
