//! A steady load of POST requests, and its results. A gateway must not replay a POST, so no retry hides a failure.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::HOST;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{eventually, soon};

/// The load stops after this long even if its test hangs.
const MAX_DURATION: Duration = Duration::from_secs(400);
const REQUEST_INTERVAL: Duration = Duration::from_millis(20);

pub struct Load {
    clients: JoinSet<()>,
    stop: watch::Sender<bool>,
    results: Arc<Mutex<LoadResults>>,
}

#[derive(Debug, Default)]
pub struct LoadResults {
    /// The Revision behind each 200, in order.
    pub served: Vec<String>,
    /// The status or the error of every other request.
    pub failed: Vec<String>,
    /// The most requests that any instance has had at once.
    pub peak: u64,
}

impl Load {
    /// Half of the clients keep their connections, and half make one for each request.
    pub fn start(gateway: SocketAddr, host: &str, path: &str, clients: usize) -> Self {
        let mut load =
            Self { clients: JoinSet::new(), stop: watch::Sender::new(false), results: Arc::default() };
        let end = Instant::now() + MAX_DURATION;
        for index in 0..clients {
            let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(index % 2).build_http();
            let (stop, results) = (load.stop.subscribe(), load.results.clone());
            let request = http::Request::post(format!("http://{gateway}{path}")).header(HOST, host);
            let request = request.body(Full::new(&b"once"[..])).unwrap();
            load.clients.spawn(async move {
                while !*stop.borrow() && Instant::now() < end {
                    let exchange = async {
                        let (head, body) = client.request(request.clone()).await?.into_parts();
                        let body = body.collect().await?.to_bytes();
                        anyhow::ensure!(
                            head.status == 200,
                            "{} {:?}",
                            head.status,
                            head.headers.get("tidegate-reason")
                        );
                        Ok(serde_json::from_slice(&body)?)
                    };
                    let outcome = exchange.await;
                    results.lock().unwrap().add(outcome);
                    sleep(REQUEST_INTERVAL).await;
                }
            });
        }
        load
    }

    /// Waits until this many more requests have been served.
    pub async fn wait_served(&self, additional: usize) {
        let served = || self.results.lock().unwrap().served.len();
        let wanted = served() + additional;
        eventually("the load to be served", async || (served() >= wanted).then_some(())).await;
    }

    /// Waits until a Revision has served a request.
    pub async fn wait_served_by(&self, revision: &str) {
        let served = || self.results.lock().unwrap().served.iter().any(|served_by| served_by == revision);
        eventually(&format!("{revision} to serve"), async || served().then_some(())).await;
    }

    /// Stops the load, and waits for the requests that are in flight.
    pub async fn finish(self) -> LoadResults {
        self.stop.send_replace(true);
        soon("the last requests", self.clients.join_all()).await;
        std::mem::take(&mut self.results.lock().unwrap())
    }
}

impl LoadResults {
    fn add(&mut self, outcome: anyhow::Result<Value>) {
        match outcome {
            Ok(description) => {
                self.served.push(description["env"]["K_REVISION"].as_str().unwrap_or_default().to_owned());
                self.peak = self.peak.max(description["peak"].as_u64().unwrap_or_default());
            }
            Err(error) => self.failed.push(format!("{error:#}")),
        }
    }

    #[track_caller]
    pub fn assert_flawless(&self) {
        assert!(!self.served.is_empty());
        let first_failures = &self.failed[..self.failed.len().min(5)];
        assert!(
            self.failed.is_empty(),
            "{} requests failed and {} were served: {first_failures:?}",
            self.failed.len(),
            self.served.len()
        );
    }
}
