//! The state of one request, and what is done to it on its way, whichever lane it takes.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::STRICT_TRANSPORT_SECURITY;
use http::{HeaderValue, StatusCode, Version};
use pingora_core::protocols::http::ServerSession;
use pingora_error::{Error, ErrorSource, ErrorType, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use tidegate_activator::{Permit, Slot};
use tidegate_plugin::{Context, Headers, Refusal};
use tidegate_proto::{Listener, Protocol, Retry};
use tokio::time::Instant;

use super::compression::Compressor;
use super::connection_auth::Owner;
use super::mirror::Copy;
use super::record::Record;
use super::{UpstreamConfig, UpstreamSocket, headers, origin};
use crate::http::websocket::Frames;
use crate::listener::watchdog::{self, Deadlines, Times};
use crate::listener::{ConnectionInfo, InFlightGuard};
use crate::router::live_config::Shared;
use crate::router::pool::Backend;
use crate::router::table::Rule;
use crate::telemetry::metrics::PoolMetrics;

/// How often a request is sent again after a pooled connection died under it.
const RESENDS: u8 = 2;

/// It is recorded when it is dropped, so every request counts once, however it ends.
pub(crate) struct Exchange {
    pub(crate) listener: Listener,
    pub(crate) server_name: Option<Box<str>>,
    /// The peer, if it is a trusted proxy.
    proxy: Option<IpAddr>,
    pub(crate) id: HeaderValue,
    pub(crate) context: Context,
    pub(crate) rule: Option<Arc<Rule>>,
    /// What the rule's checks have to tell the app.
    pub(crate) vouched: Headers,
    /// Whose connections to the app it may use.
    pub(crate) owner: Option<Owner>,
    pub(crate) permit: Option<Permit>,
    pub(crate) arrived: Instant,
    pub(crate) held: bool,
    pub(crate) forwarded: Option<Instant>,
    /// It has taken the direct lane.
    pub(crate) direct: bool,
    pub(crate) setback: Option<RetryReason>,
    resends: u8,
    retries: u32,
    /// In this attempt.
    bytes_received: u64,
    pub(crate) bytes_sent: usize,
    pub(crate) status: Option<StatusCode>,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) websocket: Option<Frames>,
    compressor: Option<Box<Compressor>>,
    copy: Option<Box<Copy>>,
    pub(crate) record: Option<Box<Record>>,
    _in_progress: InFlightGuard,
}

/// Why a request needs another slot.
pub(crate) enum RetryReason {
    /// Its instance could not be reached.
    Unreachable,
    /// Its rule has it tried again, after this pause.
    Retry(Duration),
}

impl Exchange {
    pub(crate) fn new(
        shared: &Shared,
        in_progress: InFlightGuard,
        door: &ConnectionInfo,
        request: &RequestHeader,
    ) -> Self {
        let settings = shared.settings.load();
        let (origin, is_trusted) = origin::of(door, request, &settings.edge);
        Self {
            listener: door.listener,
            server_name: door.server_name.as_ref().filter(|_| door.listener != Listener::Public).cloned(),
            proxy: is_trusted.then_some(door.peer),
            id: headers::request_id(request),
            context: Context { origin, ..Context::default() },
            rule: None,
            vouched: Vec::new(),
            owner: door.sign_in.owner(request, origin.client),
            permit: None,
            arrived: Instant::now(),
            held: false,
            forwarded: None,
            direct: false,
            setback: None,
            resends: 0,
            retries: 0,
            bytes_received: 0,
            bytes_sent: 0,
            status: None,
            refusal: None,
            websocket: None,
            compressor: None,
            copy: None,
            record: Record::begin(&settings, request),
            _in_progress: in_progress,
        }
    }

    pub(crate) fn backend(&self) -> Option<&Arc<Backend>> {
        self.rule.as_ref()?.backends.get(self.context.target?)
    }

    pub(crate) fn destination(&self) -> Option<(&UpstreamConfig, &Slot)> {
        Some((&self.rule.as_ref()?.upstream, self.permit.as_ref()?.slot()))
    }

    pub(crate) fn protocol(&self) -> Option<Protocol> {
        self.destination().map(|(upstream, slot)| upstream.protocol(slot))
    }

    /// For a held request that is owed the waiting page: gives it when it is due. An app that is merely busy
    /// shows none, since each reload would go to the back of the queue.
    pub(crate) fn waiting_page(&self) -> Option<BoxFuture<'static, Refusal>> {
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

    /// Starts the request's clocks.
    pub(crate) fn connected(&mut self, upstream: UpstreamSocket, has_body: bool) {
        let (Some(permit), Some(rule)) = (&mut self.permit, &self.rule) else { return };
        permit.connected();
        self.bytes_received = 0;
        let attempted = Instant::now();
        let times =
            Times { arrived: self.arrived, forwarded: *self.forwarded.get_or_insert(attempted), attempted };
        watchdog::forwarded(Deadlines::new(times, permit, &rule.source.forwarding, has_body, upstream));
    }

    /// Says whether the request is to wait for another instance. All of a pool's would fail a handshake alike.
    pub(crate) fn connect_failed(&mut self, error: &Error) -> bool {
        use ErrorType::{HandshakeError, InvalidCert, TLSHandshakeFailure};
        self.with_metrics(PoolMetrics::count_connect_failure);
        if matches!(error.etype(), HandshakeError | InvalidCert | TLSHandshakeFailure) {
            self.permit.iter_mut().for_each(Permit::connected);
            return false;
        }
        tracing::debug!(%error, "cannot connect; holding the request again");
        (self.setback, self.forwarded) = (Some(RetryReason::Unreachable), None);
        true
    }

    /// Makes `request`, the copy of `original` without its hop-by-hop headers, into what the app gets.
    pub(crate) fn edit_request(
        &mut self,
        original: &RequestHeader,
        request: &mut RequestHeader,
        has_body: bool,
    ) -> Result<()> {
        headers::edit_request(original, request, &self.context.origin, self.proxy)?;
        request.insert_header("X-Request-Id", &self.id)?;
        self.record.iter().try_for_each(|record| record.pass_on(request))?;
        let Some(rule) = &self.rule else { return Ok(()) };
        rule.plugins.iter().for_each(|plugin| plugin.on_forward(request, &self.context));
        headers::set_vouched(request, &self.vouched)?;
        if !rule.mirrors.is_empty() {
            self.copy = (self.resends == 0 && self.retries == 0)
                .then(|| Copy::begin(&rule.mirrors, request))
                .flatten();
            self.copy.take_if(|_| !has_body).into_iter().for_each(|copy| copy.send());
        }
        Ok(())
    }

    /// Sees a part of the request's body. A WebSocket's frames come this way too, and have no limit.
    pub(crate) fn pass_input(&mut self, part: Option<&Bytes>, is_last: bool) -> Result<()> {
        let part = part.map_or(&[][..], |part| part);
        watchdog::saw_input(is_last);
        self.bytes_received += part.len() as u64;
        if self.websocket.is_none()
            && self.context.body_limit.is_some_and(|limit| self.bytes_received > limit)
        {
            self.refusal = Some(Refusal::BODY_TOO_LARGE);
            return Err(Error::new_down(ErrorType::ReadError));
        }
        self.copy.take_if(|copy| !copy.record(part));
        self.copy.take_if(|_| is_last).into_iter().for_each(|copy| copy.send());
        Ok(())
    }

    /// Makes the head of the app's response into what the client gets. It fails if the rule asks for another try.
    pub(crate) fn edit_response(
        &mut self,
        shared: &Shared,
        session: &mut ServerSession,
        response: &mut ResponseHeader,
    ) -> Result<()> {
        if self.retry(session).is_some_and(|retry| retry.statuses.contains(&response.status.as_u16())) {
            return Err(Error::new_up(ErrorType::HTTPStatus(response.status.as_u16())));
        }
        let upgrades = response.status == StatusCode::SWITCHING_PROTOCOLS;
        let interim = response.status.is_informational() && !upgrades;
        let client_version = session.req_header().version;
        headers::edit_response(response, client_version);
        session.set_ignore_info_resp(client_version == Version::HTTP_10);
        // Otherwise `100 Continue` counts as an answer given before the upload ended.
        session.set_close_on_response_before_downstream_finish(!interim);
        if interim {
            return Ok(());
        }
        watchdog::saw_output(!upgrades);
        self.answered(response.status);
        self.websocket = upgrades.then(Default::default);
        // An HTTP/2 app's response can end without a last part, which a compressor needs.
        if shared.settings.load().edge.compression && self.protocol() == Some(Protocol::Http1) {
            self.compressor = Compressor::begin(session.req_header(), response)?;
        }
        self.finish_head(shared, session, response)
    }

    /// What every final response gets, be it the app's or the gateway's.
    pub(crate) fn finish_head(
        &self,
        shared: &Shared,
        session: &mut ServerSession,
        response: &mut ResponseHeader,
    ) -> Result<()> {
        if self.context.origin.secure
            && let Some(hsts) = &shared.settings.load().hsts
            && !response.headers.contains_key(STRICT_TRANSPORT_SECURITY)
        {
            response.insert_header(STRICT_TRANSPORT_SECURITY, hsts)?;
        }
        self.rule
            .iter()
            .flat_map(|rule| &rule.plugins)
            .for_each(|plugin| plugin.on_response(response, &self.context));
        if !shared.allows_keep_alive() {
            session.set_keepalive(None);
        }
        self.context
            .reply_headers
            .iter()
            .try_for_each(|(name, value)| response.append_header(name, value).map(drop))
    }

    pub(crate) fn compresses(&self) -> bool {
        self.compressor.is_some()
    }

    /// Sees a part of the response's body, and may replace it.
    pub(crate) fn pass_output(&mut self, part: &mut Option<Bytes>, is_last: bool) {
        watchdog::saw_output(true);
        match (&mut self.websocket, &mut self.compressor, &part) {
            (Some(frames), _, Some(bytes)) => frames.observe(bytes),
            (Some(frames), _, None) if watchdog::timed_out().is_some() => *part = frames.close(),
            (None, Some(compressor), _) => {
                *part = Some(compressor.pass(part.as_deref().unwrap_or_default(), is_last))
            }
            _ => {}
        }
    }

    /// What must be sent before a response that the app has not finished can be ended in good order.
    pub(crate) fn last_output(&mut self) -> Option<Bytes> {
        let trailer = self.compressor.as_mut().map(|compressor| compressor.pass(&[], true));
        trailer.or_else(|| self.websocket.as_mut()?.close())
    }

    /// Notes the status that a forwarded request gets, which counts towards its app's error rate.
    pub(crate) fn answered(&mut self, status: StatusCode) {
        if let (None, Some(permit)) = (self.status.replace(status), &self.permit) {
            permit.answered(status);
        }
    }

    /// Says whether a request that has failed on its way is sent again.
    pub(crate) fn tries_again(&mut self, session: &ServerSession, error: &mut Error, reused: bool) -> bool {
        error.retry.decide_reuse(reused);
        let timeout = watchdog::timed_out();
        let is_apps_fault = timeout
            .as_ref()
            .map_or(*error.esource() == ErrorSource::Upstream, |it| *it == Refusal::BACKEND_TIMEOUT);
        let is_harmless = self.is_replayable(session) || is_untouched(error) && self.is_whole(session);
        if error.retry() && timeout.is_none() && self.resends < RESENDS && is_harmless {
            self.resends += 1;
        } else if let Some(retry) = self.retry(session).filter(|_| is_apps_fault) {
            self.setback = Some(RetryReason::Retry(retry.backoff));
            self.retries += 1;
        } else {
            return false;
        }
        watchdog::admitting();
        true
    }

    pub(crate) fn ended(&mut self, session: &ServerSession) {
        watchdog::upstream_released();
        self.permit = None;
        self.bytes_sent = session.body_bytes_sent();
    }

    /// The rule's terms for another attempt, if one is left.
    fn retry(&self, session: &ServerSession) -> Option<&Retry> {
        let retry = self.rule.as_ref()?.source.forwarding.retry.as_ref()?;
        (self.retries < retry.attempts && self.is_replayable(session)).then_some(retry)
    }

    /// The app may have acted on the request, so it is sent again only if that can do no harm.
    fn is_replayable(&self, session: &ServerSession) -> bool {
        session.req_header().method.is_idempotent() && self.is_whole(session)
    }

    /// Whether all of the request is still at hand, and nothing has been answered.
    fn is_whole(&self, session: &ServerSession) -> bool {
        !session.retry_buffer_truncated() && self.status.is_none()
    }
}

/// An HTTP/2 app can say that it has not begun on a request: it refuses the stream, or goes away short of it.
fn is_untouched(error: &Error) -> bool {
    error.root_cause().downcast_ref::<h2::Error>().is_some_and(|error| {
        error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}
