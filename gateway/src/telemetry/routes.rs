//! Counts requests by route and configured host, for the metrics and for the reports to the scaler.
//!
//! As with a pool's series, each thread counts for itself, and a host's series appear with its first request.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, Weak};

use http::StatusCode;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::local::{LocalHistogram, LocalIntCounter};
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, IntCounterVec};
use thread_local::ThreadLocal;
use tidegate_plugin::{Outcome, Refusal};
use tidegate_proto::{PoolLabels, RequestCounts, RouteId, Traffic};

use super::metrics::{BUCKETS, Name, VALID, opts};

const REQUESTS: Name = ("tidegate_route_requests_total", "Requests that have ended, by status code.");
const DURATION: Name = ("tidegate_route_request_duration_seconds", "From arrival to the last byte.");

/// One host of one route.
pub(crate) struct RouteHost {
    pub(crate) route: RouteId,
    /// As it is configured, so that no client can choose a label.
    pub(crate) name: Box<str>,
    series: OnceLock<Arc<Series>>,
}

/// The counts of all routes.
pub(crate) struct RouteMetrics {
    /// The series of the hosts that have had a request. They go when their host leaves the table.
    active: Mutex<Vec<Weak<Series>>>,
    refusals: Mutex<BTreeMap<PoolLabels, RequestCounts>>,
    /// It stands in for the route of a request that meets no rule.
    pub(crate) unmatched: RouteHost,
}

struct Series {
    route: RouteId,
    host: String,
    requests: IntCounterVec,
    duration: Histogram,
    threads: ThreadLocal<Box<Mutex<ThreadCounts>>>,
}

/// The alignment gives it cache lines of its own.
#[repr(align(128))]
struct ThreadCounts {
    by_status: Vec<(Option<StatusCode>, LocalIntCounter)>,
    duration: LocalHistogram,
    unreported: RequestCounts,
}

impl RouteHost {
    pub(crate) fn new(route: RouteId, name: &str) -> Self {
        Self { route, name: name.into(), series: OnceLock::new() }
    }
}

impl RouteMetrics {
    pub(super) fn new() -> Self {
        let unmatched = RouteHost::new(RouteId::new(""), "");
        Self { active: Mutex::default(), refusals: Mutex::default(), unmatched }
    }

    pub(crate) fn count_request(&self, host: &RouteHost, outcome: &Outcome) {
        let series = host.series.get_or_init(|| self.activate(host));
        let mut own = series.threads.get_or(|| series.thread_counts()).lock();
        match own.by_status.iter().find(|(status, _)| *status == outcome.status) {
            Some((_, counter)) => counter.inc(),
            None => own.count_first(series, outcome.status),
        }
        own.duration.observe(outcome.duration.as_secs_f64());
        own.unreported.add(1, is_error(outcome).into());
    }

    /// Counts a request that the gateway has answered in an app's place. One that has reached the app's queue is
    /// already among its arrivals.
    pub(crate) fn count_refusal(&self, app: PoolLabels, outcome: &Outcome, was_queued: bool) {
        self.refusals.lock().entry(app).or_default().add((!was_queued).into(), is_error(outcome).into());
    }

    /// The counts since the last call.
    pub(crate) fn take_traffic(&self) -> Traffic {
        let mut traffic = Traffic::default();
        for series in self.active() {
            let mut sum = RequestCounts::default();
            for counts in &series.threads {
                let RequestCounts { requests, errors, .. } = std::mem::take(&mut counts.lock().unreported);
                sum.add(requests, errors);
            }
            if sum.requests > 0 {
                traffic.hosts.push((series.route.clone(), series.host.clone(), sum));
            }
        }
        traffic.refusals.extend(std::mem::take(&mut *self.refusals.lock()));
        traffic
    }

    pub(super) fn collect(&self) -> Vec<MetricFamily> {
        // A host that has left the table and come back has two sets of series while an old request still runs.
        let active = self.active();
        let newest: BTreeMap<_, _> =
            active.iter().map(|series| ((&series.route, &series.host), series)).collect();
        let mut families = Vec::new();
        for series in newest.into_values() {
            for counts in &series.threads {
                counts.lock().flush();
            }
            families.extend(series.requests.collect());
            families.extend(series.duration.collect());
        }
        families
    }

    fn active(&self) -> Vec<Arc<Series>> {
        let mut active = self.active.lock();
        active.retain(|series| series.strong_count() > 0);
        active.iter().filter_map(Weak::upgrade).collect()
    }

    fn activate(&self, RouteHost { route, name, .. }: &RouteHost) -> Arc<Series> {
        let labels = [("namespace", route.namespace()), ("route", route.as_str()), ("host", name)];
        let labels = HashMap::from(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let duration =
            HistogramOpts::from(opts(DURATION).const_labels(labels.clone())).buckets(BUCKETS.into());
        let series = Arc::new(Series {
            route: route.clone(),
            host: name.to_string(),
            requests: IntCounterVec::new(opts(REQUESTS).const_labels(labels), &["code"]).expect(VALID),
            duration: Histogram::with_opts(duration).expect(VALID),
            threads: ThreadLocal::new(),
        });
        self.active.lock().push(Arc::downgrade(&series));
        series
    }
}

impl Series {
    fn thread_counts(&self) -> Box<Mutex<ThreadCounts>> {
        let (duration, unreported) = (self.duration.local(), RequestCounts::default());
        Box::new(Mutex::new(ThreadCounts { by_status: Vec::new(), duration, unreported }))
    }
}

impl ThreadCounts {
    /// An app can send any of 900 codes. Those that no standard names share the label of their class.
    #[cold]
    fn count_first(&mut self, series: &Series, status: Option<StatusCode>) {
        let code = match status {
            Some(status) if status.canonical_reason().is_some() => status.as_str().into(),
            Some(status) => format!("{}xx", (status.as_u16() / 100).min(5)),
            None => "none".into(),
        };
        let counter = series.requests.with_label_values(&[code]).local();
        counter.inc();
        self.by_status.push((status, counter));
    }

    fn flush(&self) {
        for (_, counter) in &self.by_status {
            counter.flush();
        }
        self.duration.flush();
    }
}

/// A waiting page and the answer to a monitor have a 503 for their status, but nothing has failed.
fn is_error(outcome: &Outcome) -> bool {
    outcome.status.is_some_and(|status| status.is_server_error())
        && outcome.reason.is_none_or(|reason| ![Refusal::STARTING, Refusal::ASLEEP.reason].contains(&reason))
}
