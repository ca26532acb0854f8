//! The gateway's metrics.
//!
//! Each pool owns its series, so they appear with its first request and go when the pool does. Counting a request
//! needs no look-up by labels. Each thread counts for itself, and its counts are added to the series at a scrape.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::local::{LocalHistogram, LocalIntCounter};
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts};
use thread_local::ThreadLocal;
use tidegate_plugin::Outcome;
use tidegate_proto::PoolLabels;

use super::record::{ConnectionRecord, RequestRecord};
use super::routes::RouteMetrics;

/// A metric's name and its help text.
pub(super) type Name = (&'static str, &'static str);

const REQUESTS: Name = ("tidegate_requests_total", "Requests that have ended, by class of status.");
const REFUSALS: Name = ("tidegate_refusals_total", "Requests that the gateway answered or cut short itself.");
const CONNECT_FAILURES: Name =
    ("tidegate_connect_failures_total", "Failed attempts to connect to an instance.");
const REQUEST_DURATION: Name = ("tidegate_request_duration_seconds", "From forwarding to the last byte.");
const HOLD_DURATION: Name = ("tidegate_hold_duration_seconds", "The wait of the requests that were held.");
const HELD: Name = ("tidegate_held_requests", "Requests waiting for a slot.");
const RUNNING: Name = ("tidegate_running_requests", "Requests that have a slot.");
const TCP_CONNECTIONS: Name = ("tidegate_tcp_connections_total", "TCP connections that have ended.");
const OPEN_TCP_CONNECTIONS: Name =
    ("tidegate_open_tcp_connections", "TCP connections that are being forwarded.");
const TCP_BYTES: Name = ("tidegate_tcp_bytes_total", "Bytes that TCP clients have sent and received.");
const CONNECTIONS: Name = ("tidegate_open_connections", "Open client connections.");
const REFUSED_CONNECTIONS: Name =
    ("tidegate_refused_connections_total", "Client connections that were closed for being over a limit.");
const TLS_FAILURES: Name =
    ("tidegate_tls_handshake_failures_total", "TLS handshakes with clients that failed, by cause.");
const CERTIFICATE_EXPIRY: Name = (
    "tidegate_certificate_expiry_timestamp_seconds",
    "When a certificate that is offered to clients expires.",
);
const ROUTES: Name = ("tidegate_routes", "Routes in the table.");
const SCALER_CONNECTED: Name =
    ("tidegate_scaler_connected", "1 while the gateway is connected to its scaler.");

const STATUS_CLASSES: [&str; 6] = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];
pub(super) const BUCKETS: [f64; 14] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];
pub(super) const VALID: &str = "metric names and buckets are constants";

/// The series of one gateway that belong to no pool.
pub(crate) struct Metrics {
    pub(crate) open_connections: IntGauge,
    pub(crate) refused_connections: IntCounter,
    pub(crate) tls_handshake_failures: IntCounterVec,
    pub(crate) scaler_connected: IntGauge,
    /// Those of requests that reached no pool. Their labels are empty.
    pub(crate) unrouted: PoolMetrics,
    pub(crate) routes: RouteMetrics,
}

/// Keeps a gauge one higher until it is dropped.
pub(crate) struct GaugeGuard(IntGauge);

pub(crate) struct PoolMetrics {
    pub(crate) labels: PoolLabels,
    requests: [OnceLock<IntCounter>; STATUS_CLASSES.len()],
    refusals: Mutex<BTreeMap<&'static str, IntCounter>>,
    connect_failures: OnceLock<IntCounter>,
    request_duration: OnceLock<Histogram>,
    hold_duration: OnceLock<Histogram>,
    unflushed: OnceLock<Box<ThreadLocal<Box<Mutex<ThreadCounts>>>>>,
    tcp: OnceLock<Box<TcpMetrics>>,
}

/// A pool's series for TCP connections. Clones count into the same series.
#[derive(Clone)]
pub(crate) struct TcpMetrics {
    ended: IntCounter,
    pub(crate) open: IntGauge,
    pub(crate) uploaded: IntCounter,
    pub(crate) downloaded: IntCounter,
}

/// One thread's part of the series that every request adds to. The alignment gives it cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct ThreadCounts {
    requests: [Option<LocalIntCounter>; STATUS_CLASSES.len()],
    request_duration: Option<LocalHistogram>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            open_connections: gauge(opts(CONNECTIONS), 0),
            refused_connections: counter(opts(REFUSED_CONNECTIONS)),
            tls_handshake_failures: IntCounterVec::new(opts(TLS_FAILURES), &["cause"]).expect(VALID),
            scaler_connected: gauge(opts(SCALER_CONNECTED), 0),
            unrouted: PoolMetrics::new(PoolLabels::default()),
            routes: RouteMetrics::new(),
        }
    }

    /// `expiries` holds each certificate's source, and when it expires in seconds since 1970.
    pub(crate) fn collect(&self, routes: usize, expiries: Vec<(String, i64)>) -> Vec<MetricFamily> {
        let mut families = [
            self.open_connections.collect(),
            self.refused_connections.collect(),
            self.tls_handshake_failures.collect(),
            self.scaler_connected.collect(),
            gauge(opts(ROUTES), routes as i64).collect(),
            self.unrouted.collect_counts(),
        ]
        .concat();
        families.extend(self.routes.collect());
        for (source, expires) in expiries {
            families.extend(
                gauge(opts(CERTIFICATE_EXPIRY).const_label("certificate", source), expires).collect(),
            );
        }
        families
    }
}

impl GaugeGuard {
    pub(crate) fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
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
            unflushed: OnceLock::new(),
            tcp: OnceLock::new(),
        }
    }

    pub(crate) fn count_request(&self, record: &RequestRecord) {
        let Outcome { status, reason, duration, .. } = *record.outcome;
        let class = status.map_or(0, |status| usize::from(status.as_u16() / 100).min(5));
        let new_counter = || counter(self.opts(REQUESTS).const_label("status", STATUS_CLASSES[class]));
        let mut own = self.unflushed.get_or_init(Box::default).get_or_default().lock();
        own.requests[class]
            .get_or_insert_with(|| self.requests[class].get_or_init(new_counter).local())
            .inc();
        self.count_refusal_and_hold(reason, record.held_for);
        if let Some(forwarded_after) = record.forwarded_after {
            let shared = || self.request_duration.get_or_init(|| self.histogram(REQUEST_DURATION));
            let histogram = own.request_duration.get_or_insert_with(|| shared().local());
            histogram.observe(duration.saturating_sub(forwarded_after).as_secs_f64());
        }
    }

    pub(crate) fn count_connection(&self, record: &ConnectionRecord) {
        self.tcp().ended.inc();
        self.count_refusal_and_hold(record.reason, record.held_for);
    }

    pub(crate) fn tcp(&self) -> &TcpMetrics {
        self.tcp.get_or_init(|| {
            let bytes = |direction| counter(self.opts(TCP_BYTES).const_label("direction", direction));
            Box::new(TcpMetrics {
                ended: counter(self.opts(TCP_CONNECTIONS)),
                open: gauge(self.opts(OPEN_TCP_CONNECTIONS), 0),
                uploaded: bytes("upload"),
                downloaded: bytes("download"),
            })
        })
    }

    pub(crate) fn count_connect_failure(&self) {
        self.connect_failures.get_or_init(|| counter(self.opts(CONNECT_FAILURES))).inc();
    }

    /// A pool that has never had a request has no series at all.
    pub(crate) fn collect(&self, held: u32, running: u32) -> Vec<MetricFamily> {
        let mut families = self.collect_counts();
        if !families.is_empty() || held + running > 0 {
            families.extend(gauge(self.opts(HELD), held.into()).collect());
            families.extend(gauge(self.opts(RUNNING), running.into()).collect());
        }
        families
    }

    #[inline]
    fn count_refusal_and_hold(&self, reason: Option<&'static str>, held_for: Option<Duration>) {
        if let Some(reason) = reason {
            let new_counter = || counter(self.opts(REFUSALS).const_label("reason", reason));
            self.refusals.lock().entry(reason).or_insert_with(new_counter).inc();
        }
        if let Some(held_for) = held_for {
            self.hold_duration.get_or_init(|| self.histogram(HOLD_DURATION)).observe(held_for.as_secs_f64());
        }
    }

    fn opts(&self, name: Name) -> Opts {
        let PoolLabels { namespace, service, revision } = &self.labels;
        let labels = [("namespace", namespace), ("service", service), ("revision", revision)];
        opts(name).const_labels(HashMap::from(labels.map(|(key, value)| (key.into(), value.clone()))))
    }

    fn histogram(&self, name: Name) -> Histogram {
        Histogram::with_opts(HistogramOpts::from(self.opts(name)).buckets(BUCKETS.into())).expect(VALID)
    }

    fn collect_counts(&self) -> Vec<MetricFamily> {
        for counts in self.unflushed.get().into_iter().flat_map(|threads| threads.iter()) {
            counts.lock().flush();
        }
        let refusals = self.refusals.lock();
        let counters = self.requests.iter().chain([&self.connect_failures]).filter_map(OnceLock::get);
        let histograms = [&self.request_duration, &self.hold_duration].into_iter().filter_map(OnceLock::get);
        let counts = counters.chain(refusals.values()).flat_map(Collector::collect);
        let of_tcp = self.tcp.get().into_iter().flat_map(|tcp| {
            [tcp.ended.collect(), tcp.open.collect(), tcp.uploaded.collect(), tcp.downloaded.collect()]
                .concat()
        });
        counts.chain(histograms.flat_map(Collector::collect)).chain(of_tcp).collect()
    }
}

impl ThreadCounts {
    fn flush(&self) {
        for counter in self.requests.iter().flatten() {
            counter.flush();
        }
        if let Some(histogram) = &self.request_duration {
            histogram.flush();
        }
    }
}

pub(super) fn opts((name, help): Name) -> Opts {
    Opts::new(name, help)
}

fn counter(opts: Opts) -> IntCounter {
    IntCounter::with_opts(opts).expect(VALID)
}

fn gauge(opts: Opts, value: i64) -> IntGauge {
    let gauge = IntGauge::with_opts(opts).expect(VALID);
    gauge.set(value);
    gauge
}
