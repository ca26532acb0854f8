//! The gateway's metrics.
//!
//! A pool owns its series: they appear with its first request and go when it does, and counting
//! looks up no label.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge, Opts};
use tidegate_proto::PoolLabels;

use crate::router::live_config::Shared;

type Name = (&'static str, &'static str);

const REQUESTS: Name = ("tidegate_requests_total", "Requests that have ended, by class of status.");
const REFUSALS: Name = ("tidegate_refusals_total", "Requests that the gateway answered or cut short itself.");
const CONNECT_FAILURES: Name =
    ("tidegate_connect_failures_total", "Failed attempts to connect to an instance.");
const REQUEST_DURATION: Name = ("tidegate_request_duration_seconds", "From forwarding to the last byte.");
const HOLD_DURATION: Name = ("tidegate_hold_duration_seconds", "The wait of the requests that were held.");
const HELD: Name = ("tidegate_held_requests", "Requests waiting for a slot.");
const RUNNING: Name = ("tidegate_running_requests", "Requests that have a slot.");
const CONNECTIONS: Name = ("tidegate_open_connections", "Open client connections.");
const REFUSED_CONNECTIONS: Name =
    ("tidegate_refused_connections_total", "Client connections that were closed for being over a limit.");
const CERTIFICATE_EXPIRY: Name = (
    "tidegate_certificate_expiry_timestamp_seconds",
    "When a certificate that is offered to clients expires.",
);
const ROUTES: Name = ("tidegate_routes", "Routes in the table.");
const SCALER_CONNECTED: Name =
    ("tidegate_scaler_connected", "1 while the gateway is connected to its scaler.");

const STATUS_CLASSES: [&str; 6] = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];
const BUCKETS: [f64; 14] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];
const VALID: &str = "metric names and buckets are constants";

static OPEN_CONNECTIONS: LazyLock<IntGauge> =
    LazyLock::new(|| gauge(Opts::new(CONNECTIONS.0, CONNECTIONS.1), 0));
static SCALERS: LazyLock<IntGauge> =
    LazyLock::new(|| gauge(Opts::new(SCALER_CONNECTED.0, SCALER_CONNECTED.1), 0));

pub(crate) static CONNECTIONS_REFUSED: LazyLock<IntCounter> =
    LazyLock::new(|| counter(Opts::new(REFUSED_CONNECTIONS.0, REFUSED_CONNECTIONS.1)));

/// The series, with empty labels, of requests that reached no pool.
pub(crate) static UNROUTED: LazyLock<PoolMetrics> = LazyLock::new(|| PoolMetrics::new(PoolLabels::default()));

/// Keeps a gauge one higher until it is dropped.
pub(crate) struct Raised(&'static IntGauge);

pub(crate) struct PoolMetrics {
    pub(crate) labels: PoolLabels,
    requests: [OnceLock<IntCounter>; STATUS_CLASSES.len()],
    refusals: Mutex<BTreeMap<&'static str, IntCounter>>,
    connect_failures: OnceLock<IntCounter>,
    request_duration: OnceLock<Histogram>,
    hold_duration: OnceLock<Histogram>,
}

struct GatewayCollector(Weak<Shared>);

/// Adds the gateway to the default registry, which has room for one.
pub(crate) fn register(shared: &Arc<Shared>) {
    if let Err(error) = prometheus::register(Box::new(GatewayCollector(Arc::downgrade(shared)))) {
        tracing::warn!(%error, "this gateway's metrics are not exported");
    }
}

pub(crate) fn connection_open() -> Raised {
    Raised::new(&OPEN_CONNECTIONS)
}

pub(crate) fn open_connections() -> i64 {
    OPEN_CONNECTIONS.get()
}

pub(crate) fn scaler_connected() -> Raised {
    Raised::new(&SCALERS)
}

impl Raised {
    fn new(gauge: &'static IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl PoolMetrics {
    pub(crate) fn new(labels: PoolLabels) -> Self {
        Self {
            labels,
            requests: Default::default(),
            refusals: Mutex::default(),
            connect_failures: OnceLock::new(),
            request_duration: OnceLock::new(),
            hold_duration: OnceLock::new(),
        }
    }

    /// `None` is a request that ended without an answer.
    pub(crate) fn count_request(&self, status: Option<StatusCode>) {
        let class = status.map_or(0, |status| usize::from(status.as_u16() / 100).min(5));
        let create = || counter(self.opts(REQUESTS).const_label("status", STATUS_CLASSES[class]));
        self.requests[class].get_or_init(create).inc();
    }

    pub(crate) fn count_refusal(&self, reason: &'static str) {
        let create = || counter(self.opts(REFUSALS).const_label("reason", reason));
        self.refusals.lock().entry(reason).or_insert_with(create).inc();
    }

    pub(crate) fn count_connect_failure(&self) {
        self.connect_failures.get_or_init(|| counter(self.opts(CONNECT_FAILURES))).inc();
    }

    pub(crate) fn observe_request(&self, duration: Duration) {
        self.request_duration
            .get_or_init(|| self.histogram(REQUEST_DURATION))
            .observe(duration.as_secs_f64());
    }

    pub(crate) fn observe_hold(&self, duration: Duration) {
        self.hold_duration.get_or_init(|| self.histogram(HOLD_DURATION)).observe(duration.as_secs_f64());
    }

    fn opts(&self, (name, help): Name) -> Opts {
        let PoolLabels { namespace, service, revision } = &self.labels;
        let labels = [("namespace", namespace), ("service", service), ("revision", revision)];
        Opts::new(name, help)
            .const_labels(HashMap::from(labels.map(|(key, value)| (key.into(), value.clone()))))
    }

    fn histogram(&self, name: Name) -> Histogram {
        Histogram::with_opts(HistogramOpts::from(self.opts(name)).buckets(BUCKETS.into())).expect(VALID)
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let refusals = self.refusals.lock();
        let counters = self.requests.iter().chain([&self.connect_failures]).filter_map(OnceLock::get);
        let histograms = [&self.request_duration, &self.hold_duration].into_iter().filter_map(OnceLock::get);
        let counts = counters.chain(refusals.values()).flat_map(Collector::collect);
        counts.chain(histograms.flat_map(Collector::collect)).collect()
    }
}

impl Collector for GatewayCollector {
    fn desc(&self) -> Vec<&Desc> {
        OPEN_CONNECTIONS.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let Some(shared) = self.0.upgrade() else { return Vec::new() };
        let (routes, backends) = {
            let directory = shared.directory.lock();
            (directory.route_count(), directory.backends())
        };
        let routes = gauge(Opts::new(ROUTES.0, ROUTES.1), routes as i64);
        let mut families =
            [OPEN_CONNECTIONS.collect(), SCALERS.collect(), routes.collect(), UNROUTED.collect()].concat();
        families.extend(CONNECTIONS_REFUSED.collect());
        for (source, expires) in shared.certificates.expiries() {
            let opts =
                Opts::new(CERTIFICATE_EXPIRY.0, CERTIFICATE_EXPIRY.1).const_label("certificate", source);
            families.extend(gauge(opts, expires).collect());
        }
        for backend in backends {
            let Some(metrics) = backend.metrics.load_full() else { continue };
            let (counted, (held, running)) = (metrics.collect(), backend.gate.occupancy());
            if !counted.is_empty() || held + running > 0 {
                families.extend(counted);
                families.extend(gauge(metrics.opts(HELD), held.into()).collect());
                families.extend(gauge(metrics.opts(RUNNING), running.into()).collect());
            }
        }
        families
    }
}

fn counter(opts: Opts) -> IntCounter {
    IntCounter::with_opts(opts).expect(VALID)
}

fn gauge(opts: Opts, value: i64) -> IntGauge {
    let gauge = IntGauge::with_opts(opts).expect(VALID);
    gauge.set(value);
    gauge
}
