//! The state of one request and its response.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderValue, StatusCode, Uri};
use tidegate_plugin::chain::{self, BodyFilters};
use tidegate_plugin::{AdmissionPermit, Origin, Outcome, Plugin, Refusal, RequestState};
use tidegate_proto::Caller;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::connection_info::ConnectionInfo;
use super::session::Session;
use super::shared::Pipeline;
use super::{headers, origin};
use crate::http::codec::{BodyLength, Headers, ReceivedRequest};
use crate::http::websocket::FrameTracker;
use crate::http::{Client, Timer};
use crate::router::{FieldEdits, PoolHandle, Rule};
use crate::telemetry::{PoolMetrics, Trace};
use crate::upstream::Owner;

/// How many characters of a path or a user agent are kept when a request is described for `tidegate why`.
const MAX_SAMPLE_CHARS: usize = 100;

/// Dropping it records the request, so every request counts once, however it ends.
pub(super) struct Exchange<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) client: &'a mut dyn Client,
    pub(super) connection: &'a ConnectionInfo,
    pub(super) timer: &'a mut Timer,

    pub(super) request: Box<ReceivedRequest>,
    pub(super) body_length: BodyLength,
    /// The whole body, if a plugin has had it read, until it is forwarded.
    pub(super) buffered: Option<Box<Buffered>>,
    /// The target as the client sent it, if it had to be normalised.
    pub(super) original_uri: Option<Box<Uri>>,
    pub(super) id: HeaderValue,
    /// A plugin has made it. It then gets no forwarding headers, and is not recorded.
    pub(super) is_subrequest: bool,
    /// The connection's peer, if that is a trusted proxy.
    pub(super) trusted_proxy: Option<IpAddr>,
    /// Whose connections to the app it may use.
    pub(super) owner: Option<Owner>,

    pub(super) rules: Rules,
    pub(super) state: RequestState,
    pub(super) session: Option<Box<Session>>,
    pub(super) permit: Option<Box<dyn AdmissionPermit>>,
    /// Set once the head of the app's final response has been passed on.
    pub(super) response: Option<ResponseState>,

    pub(super) arrived: Instant,
    pub(super) was_held: bool,
    /// Its status has been counted as an instance's.
    pub(super) has_reached_instance: bool,
    /// When it was first sent to an instance.
    pub(super) forwarded: Option<Instant>,
    pub(super) outcome: Outcome,
    pub(super) trace: Option<Box<Trace>>,
    pub(super) is_logged: bool,
    /// The last instance that it was sent to, if it is logged.
    pub(super) pod: Option<Arc<str>>,
}

/// The start of a request's body, or all of it.
pub(super) struct Buffered {
    pub(super) bytes: Bytes,
    /// Its share of the gateway's limit on buffers.
    pub(super) room: Option<OwnedSemaphorePermit>,
}

/// The rule that the request matched, followed by the back ends to which plugins have routed it.
#[derive(Default)]
pub(super) struct Rules {
    pub(super) matched: Option<Arc<Rule>>,
    pub(super) routed: Vec<Arc<Rule>>,
}

/// What is needed to pass a response's body on, or to end it early in good order.
#[derive(Default)]
pub(super) struct ResponseState {
    pub(super) filters: BodyFilters,
    /// The app has announced the body's length. Even if a filter hides that, the body must not end cleanly short of it.
    pub(super) has_length: bool,
    pub(super) is_grpc: bool,
    pub(super) websocket: Option<FrameTracker>,
    /// Its last frame has been queued.
    pub(super) is_complete: bool,
}

impl<'a> Exchange<'a> {
    pub(super) fn for_client(
        pipeline: &'a Pipeline,
        request: Box<ReceivedRequest>,
        body_length: BodyLength,
        client: &'a mut dyn Client,
        connection: &'a ConnectionInfo,
        timer: &'a mut Timer,
    ) -> Self {
        let settings = pipeline.config.settings.load();
        let origin = origin::resolve(connection, &request, &settings.edge);
        // It starts out as a subrequest does, and then gains what only a client's request has.
        let mut exchange =
            Self::for_subrequest(pipeline, request, body_length, client, connection, timer, origin);
        exchange.is_subrequest = false;
        exchange.trusted_proxy =
            Some(connection.peer).filter(|peer| origin::is_trusted(peer, &settings.edge));
        exchange.is_logged = settings.access_log;
        exchange.trace = settings.tracer.as_ref().and_then(|tracer| tracer.begin(exchange.request.header()));
        exchange
    }

    pub(super) fn for_subrequest(
        pipeline: &'a Pipeline,
        request: Box<ReceivedRequest>,
        body_length: BodyLength,
        client: &'a mut dyn Client,
        connection: &'a ConnectionInfo,
        timer: &'a mut Timer,
        origin: Origin,
    ) -> Self {
        Self {
            pipeline,
            client,
            connection,
            timer,
            body_length,
            buffered: None,
            original_uri: None,
            id: headers::request_id(&request),
            is_subrequest: true,
            trusted_proxy: None,
            owner: connection.auth.owner(&request, origin.client),
            request,
            rules: Rules::default(),
            state: RequestState::new(origin),
            session: None,
            permit: None,
            response: None,
            arrived: Instant::now(),
            was_held: false,
            has_reached_instance: false,
            forwarded: None,
            outcome: Outcome::default(),
            trace: None,
            is_logged: false,
            pod: None,
        }
    }

    /// The pool that the rule's split has chosen.
    pub(super) fn pool(&self) -> Option<&Arc<PoolHandle>> {
        self.rules.serving()?.pools.get(self.state.context.target?)
    }

    /// The rule that serves the request, and its slot.
    pub(super) fn admitted(&self) -> Result<(&Rule, &dyn AdmissionPermit), Refusal> {
        match (self.rules.serving(), &self.permit) {
            (Some(rule), Some(permit)) => Ok((rule, &**permit)),
            _ => Err(Refusal::NO_BACKEND),
        }
    }

    /// When the rule's timeout for the whole request runs out.
    pub(super) fn route_deadline(&self) -> Option<Instant> {
        self.arrived.checked_add(self.rules.serving()?.source.forwarding.request_timeout?)
    }

    /// Ready once the request must end because its instance drains. Meanwhile the pool may ask who the caller is.
    pub(super) fn poll_drain_timeout(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(permit) = &self.permit else { return Poll::Pending };
        let timeout = permit.poll_drain_timeout(cx);
        permit.describe_if_asked(&|| self.describe());
        timeout
    }

    pub(super) fn describe(&self) -> Caller {
        let shorten = |text: &str| text.chars().take(MAX_SAMPLE_CHARS).collect();
        let request = &self.request;
        let method = if request.has("upgrade") { "WebSocket" } else { request.method().as_str() };
        Caller {
            method: shorten(method),
            path: shorten(request.uri().path()),
            agent: shorten(request.text_of("user-agent").unwrap_or_default()),
            client: self.state.context.origin.client.map(|client| client.to_string()).unwrap_or_default(),
        }
    }

    /// Notes the client's status. If the request has reached an instance, it counts towards the app's error rate.
    pub(super) fn set_status(&mut self, status: StatusCode) {
        self.outcome.status = Some(status);
        if let Some(permit) = &self.permit {
            permit.on_status(status);
            self.has_reached_instance = true;
        }
    }

    /// Lets the response name the instance that it comes from, if the rule has session persistence.
    pub(super) fn renew_session(&mut self) {
        if let Some(renewal) = self.session.as_ref().and_then(|session| session.renewal(self)) {
            self.state.context.reply_headers.push(renewal);
        }
    }

    /// Frees the slot of a request that is refused.
    pub(super) fn release_after(&mut self, refusal: &Refusal) {
        // A 502 or 504 counts towards the app's error rate. A drain is no fault of the app's.
        if refusal.status.is_server_error() && *refusal != Refusal::DRAIN_TIMEOUT {
            match (&self.response, &self.permit) {
                (None, _) => self.set_status(refusal.status),
                (Some(response), Some(permit)) if response.is_grpc && !response.is_complete => {
                    permit.on_late_error()
                }
                (Some(_), _) => {}
            }
        }
        self.permit = None;
    }

    /// Tells the plugins of the present rules how the request has ended for them.
    pub(super) fn end_plugins(&mut self) {
        self.outcome.duration = self.arrived.elapsed();
        let request = self.request.for_plugins(self.rules.reads_headers());
        chain::end(self.rules.plugins(), request, &self.outcome, &mut self.state);
    }

    pub(super) fn with_metrics(&self, record: impl FnOnce(&PoolMetrics)) {
        let metrics = self.pool().map(|pool| pool.metrics.load());
        record(
            metrics
                .as_ref()
                .and_then(|metrics| metrics.as_deref())
                .unwrap_or(&self.pipeline.metrics.unrouted),
        );
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        self.permit = None;
        self.end_plugins();
        if !self.is_subrequest {
            let trace = self.trace.take();
            self.record(trace);
        }
    }
}

impl Rules {
    pub(super) fn new(matched: Arc<Rule>) -> Self {
        Self { matched: Some(matched), routed: Vec::new() }
    }

    /// The rule whose pools and timeouts apply.
    pub(super) fn serving(&self) -> Option<&Arc<Rule>> {
        self.routed.last().or(self.matched.as_ref())
    }

    pub(super) fn reads_headers(&self) -> bool {
        self.iter().any(|rule| rule.reads_headers)
    }

    pub(super) fn plugins(&self) -> impl Iterator<Item = &Box<dyn Plugin>> + Clone {
        self.iter().flat_map(|rule| &rule.plugins)
    }

    /// The edits of all the plugins in one direction, unless some plugin needs its hooks called.
    pub(super) fn fixed_edits(
        &self,
        direction: impl Fn(&Rule) -> &Option<Box<[FieldEdits]>> + Copy,
    ) -> Option<impl Iterator<Item = &FieldEdits>> {
        let by_rule = self.iter().map(move |rule| direction(rule));
        by_rule.clone().all(Option::is_some).then(|| by_rule.flatten().flatten())
    }

    fn iter(&self) -> impl Iterator<Item = &Arc<Rule>> + Clone {
        self.matched.iter().chain(&self.routed)
    }
}
