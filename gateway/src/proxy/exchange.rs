//! The state of one request, and its record in the metrics and the access log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use futures::future::BoxFuture;
use http::StatusCode;
use http::header::USER_AGENT;
use pingora_error::Error;
use pingora_http::RequestHeader;
use pingora_proxy::Session;
use tidegate_activator::{Gate, Permit};
use tidegate_plugin::{Context, Plugin, Refusal};
use tokio::time::Instant;

use super::websocket::Frames;
use crate::backend::Backend;
use crate::metrics::{PoolMetrics, UNROUTED};
use crate::server::{Token, watchdog};
use crate::table::{self, Rule};

/// It is recorded when it is dropped, so every request counts once, however it ends.
pub(crate) struct Exchange {
    pub(super) context: Context,
    pub(super) permit: Option<Permit>,
    pub(super) held: bool,
    /// The permit's instance could not be reached.
    pub(super) unreachable: bool,
    pub(super) resends: u8,
    pub(super) status: Option<StatusCode>,
    pub(super) refusal: Option<Refusal>,
    pub(super) bytes_sent: usize,
    pub(super) websocket: Option<Frames>,
    rule: Option<Arc<Rule>>,
    arrived: Instant,
    forwarded: Option<Instant>,
    /// Kept only for the access log.
    request: Option<Box<RequestHeader>>,
    _in_progress: Token,
}

impl Exchange {
    pub(super) fn new(in_progress: Token) -> Self {
        Self {
            context: Context::default(),
            permit: None,
            held: false,
            unreachable: false,
            resends: 0,
            status: None,
            refusal: None,
            bytes_sent: 0,
            websocket: None,
            rule: None,
            arrived: Instant::now(),
            forwarded: None,
            request: None,
            _in_progress: in_progress,
        }
    }

    pub(super) fn begin(&mut self, session: &Session, access_log: bool) {
        self.context.client =
            session.client_addr().and_then(|peer| peer.as_inet()).map(|peer| peer.ip().to_canonical());
        self.request = access_log.then(|| Box::new(session.req_header().clone()));
    }

    pub(super) fn has_tried(&self, rule: &Arc<Rule>) -> bool {
        self.rule.as_ref().is_some_and(|tried| Arc::ptr_eq(tried, rule))
    }

    /// Runs the rule's plugins, and returns the gate of the pool that they choose.
    pub(super) fn route(&mut self, rule: Arc<Rule>, request: &RequestHeader) -> Result<Arc<Gate>, Refusal> {
        self.context = Context { client: self.context.client, ..Context::default() };
        let rule = self.rule.insert(rule);
        rule.plugins.iter().try_for_each(|plugin| plugin.on_request(request, &mut self.context))?;
        self.backend().map(|backend| backend.gate.clone()).ok_or(Refusal::NO_BACKEND)
    }

    /// Notes the status that a forwarded request gets, which counts towards its app's error rate.
    pub(super) fn answered(&mut self, status: StatusCode) {
        if let (None, Some(permit)) = (self.status.replace(status), &self.permit) {
            permit.answered(status);
        }
    }

    /// For a held request that is owed the waiting page: gives it when it is due. An app that is merely busy
    /// shows none, since each reload would go to the back of the queue.
    pub(super) fn waiting_page(&self) -> Option<BoxFuture<'static, Refusal>> {
        let rule = self.rule.as_ref().filter(|_| self.context.impatient)?;
        let sleep = rule.source.sleep.as_ref()?;
        let (name, waiting) = (sleep.name.clone(), sleep.waiting.clone()?);
        let gate = self.backend()?.gate.clone();
        Some(Box::pin(async move {
            loop {
                tokio::time::sleep(waiting.after).await;
                if !gate.is_awake() {
                    return Refusal::starting(name, waiting.page);
                }
            }
        }))
    }

    pub(super) fn plugins(&self) -> impl Iterator<Item = &dyn Plugin> {
        self.rule.iter().flat_map(|rule| &rule.plugins).map(AsRef::as_ref)
    }

    /// Returns when the request's clocks started, which sending it again does not change.
    pub(super) fn connected(&mut self) -> Option<(Instant, &Permit)> {
        let permit = self.permit.as_mut()?;
        permit.connected();
        Some((*self.forwarded.get_or_insert_with(Instant::now), permit))
    }

    pub(super) fn connect_failed(&mut self) {
        self.unreachable = true;
        self.forwarded = None;
        self.with_metrics(PoolMetrics::count_connect_failure);
    }

    /// At most once a second, since an app that fails one request often fails thousands.
    pub(super) fn log_upstream_error(&self, error: &Error) {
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
                    revision = labels.revision,
                    address,
                    error,
                    "the app failed a request"
                );
            });
        }
    }

    fn backend(&self) -> Option<&Arc<Backend>> {
        self.rule.as_ref()?.backends.get(self.context.target?)
    }

    fn with_metrics(&self, record: impl FnOnce(&PoolMetrics)) {
        let metrics = self.backend().map(|backend| backend.metrics.load());
        record(metrics.as_ref().and_then(|metrics| metrics.as_deref()).unwrap_or(&UNROUTED));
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
            if let Some(request) = &self.request {
                tracing::info!(
                    target: "access",
                    client = self.context.client.map(tracing::field::display),
                    method = request.method.as_str(),
                    host = table::authority(request),
                    // Without the query, which often holds secrets.
                    path = request.uri.path(),
                    protocol = ?request.version,
                    user_agent = request.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()),
                    status = self.status.map(u16::from),
                    reason = self.refusal.as_ref().map(|refusal| refusal.reason),
                    bytes = self.bytes_sent,
                    seconds = (now - self.arrived).as_secs_f64(),
                    held_seconds = held.map(|held| held.as_secs_f64()),
                    namespace = metrics.labels.namespace,
                    service = metrics.labels.service,
                    revision = metrics.labels.revision,
                    "request",
                );
            }
        });
    }
}
