//! What is left of a request: its counts, its line in the access log, and its spans.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use http::header::USER_AGENT;
use pingora_error::{Error, Result};
use pingora_http::RequestHeader;
use tidegate_plugin::authority;
use tidegate_proto::PoolLabels;
use tokio::time::Instant;

use super::exchange::Exchange;
use crate::listener::watchdog;
use crate::router::live_config::Settings;
use crate::telemetry::metrics::{PoolMetrics, UNROUTED};
use crate::telemetry::traces::{SpanData, Trace};

/// Kept only for a request that is logged or traced.
pub(crate) struct Record {
    request: RequestHeader,
    is_logged: bool,
    trace: Option<Trace>,
}

impl Record {
    pub(crate) fn begin(settings: &Settings, request: &RequestHeader) -> Option<Box<Self>> {
        let trace = settings.traces.as_ref().and_then(|exporter| exporter.begin(request));
        let is_logged = settings.access_log;
        (is_logged || trace.is_some()).then(|| Box::new(Self { request: request.clone(), is_logged, trace }))
    }

    /// Tells the app which span its own belong under.
    pub(crate) fn pass_on(&self, request: &mut RequestHeader) -> Result<()> {
        self.trace.iter().try_for_each(|trace| request.insert_header("traceparent", trace.parent_for_app()))
    }
}

impl Exchange {
    /// At most once a second, since an app that fails one request often fails thousands.
    pub(crate) fn log_upstream_error(&self, error: &Error) {
        static LAST_LOGGED: AtomicU64 = AtomicU64::new(0);
        let second = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        if LAST_LOGGED.swap(second, Ordering::Relaxed) != second {
            self.with_metrics(|PoolMetrics { labels, .. }| {
                let address =
                    self.permit.as_ref().map(|permit| tracing::field::display(permit.slot().address));
                // What the app sent can be part of the error, so it is cut short and quoted.
                let error: String = error.to_string().trim().chars().take(300).collect();
                tracing::warn!(
                    namespace = labels.namespace,
                    service = labels.service,
                    revision = labels.revision,
                    address,
                    error,
                    "the app failed a request"
                );
            });
        }
    }

    pub(crate) fn with_metrics(&self, record: impl FnOnce(&PoolMetrics)) {
        let metrics = self.backend().map(|backend| backend.metrics.load());
        record(metrics.as_ref().and_then(|metrics| metrics.as_deref()).unwrap_or(&UNROUTED));
    }

    fn tell(&self, record: &Record, labels: &PoolLabels, held: Option<Duration>, now: Instant) {
        let (request, took) = (&record.request, now - self.arrived);
        let (id, status) = (self.id.to_str().unwrap_or_default(), self.status.map(u16::from));
        let reason = self.refusal.as_ref().map(|refusal| refusal.reason);
        if let Some(trace) = &record.trace {
            let forwarded = self.forwarded.map(|at| at - self.arrived);
            trace.end(&SpanData { request, id, labels, status, reason, held, forwarded, took });
        }
        if record.is_logged {
            tracing::info!(
                target: "access",
                id,
                client = self.context.origin.client.map(tracing::field::display),
                method = request.method.as_str(),
                scheme = self.context.origin.scheme(),
                host = authority(request),
                // Without the query, which often holds secrets.
                path = request.uri.path(),
                protocol = ?request.version,
                user_agent = request.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()),
                status,
                reason,
                bytes = self.bytes_sent,
                seconds = took.as_secs_f64(),
                held_seconds = held.map(|held| held.as_secs_f64()),
                lane = self.forwarded.map(|_| if self.direct { "direct" } else { "general" }),
                namespace = labels.namespace,
                service = labels.service,
                revision = labels.revision,
                "request",
            );
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        // A timeout can end a request without an answer: a WebSocket, or one whose client does not read.
        self.refusal = self.refusal.take().or_else(watchdog::timed_out);
        let now = Instant::now();
        let held = self.held.then(|| self.forwarded.unwrap_or(now) - self.arrived);
        self.with_metrics(|metrics| {
            metrics.count_request(self.status);
            if let Some(refusal) = &self.refusal {
                metrics.count_refusal(refusal.reason);
            }
            if let Some(held) = held {
                metrics.observe_hold(held);
            }
            if let Some(forwarded) = self.forwarded {
                metrics.observe_request(now - forwarded);
            }
            if let Some(record) = &self.record {
                self.tell(record, &metrics.labels, held, now);
            }
        });
    }
}
