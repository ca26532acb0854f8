//! A request's way through Pingora's phases.

mod admission;
mod answer;
mod exchange;
mod headers;
mod upstream;
mod websocket;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{StatusCode, Version};
use pingora_core::modules::http::HttpModules;
use pingora_core::protocols::Digest;
use pingora_core::protocols::http::v1::common::is_expect_continue_req;
use pingora_core::server::configuration::ServerConf;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_error::{Error, ErrorSource, ErrorType, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{FailToProxy, HttpProxy, ProxyHttp, ProxyWarnLogContext, Session};
use tidegate_plugin::Refusal;
use tidegate_proto::{Listener, Protocol};

use self::admission::Halt;
use self::exchange::Exchange;
pub(crate) use self::upstream::UpstreamSocket;
use crate::server::{Tally, watchdog};
use crate::shared::Shared;

/// Idle upstream connections kept by one worker. Fewer than its peak of requests would double its cost.
const IDLE_UPSTREAMS: usize = 4096;
/// How often a request is sent again after a pooled connection died under it.
const RESENDS: u8 = 2;

/// The proxy of one listener on one worker.
pub(crate) struct Proxy {
    shared: Arc<Shared>,
    listener: Listener,
    requests: Tally,
}

impl Proxy {
    pub(crate) fn new(shared: Arc<Shared>, listener: Listener, requests: Tally) -> Self {
        Self { shared, listener, requests }
    }

    pub(crate) fn into_pingora(self) -> HttpProxy<Self> {
        let conf = ServerConf {
            threads: 1,
            upstream_keepalive_pool_size: IDLE_UPSTREAMS,
            // The hold deadline ends the attempts to connect, not their number.
            max_retries: usize::MAX,
            ..ServerConf::default()
        };
        pingora_proxy::http_proxy(&Arc::new(conf), self)
    }

    fn decide_keep_alive(&self, session: &mut Session) {
        if !self.shared.allows_keep_alive() {
            session.set_keepalive(None);
        }
    }
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = Exchange;

    fn new_ctx(&self) -> Exchange {
        watchdog::admitting();
        Exchange::new(self.requests.token())
    }

    fn init_downstream_modules(&self, _modules: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, exchange: &mut Exchange) -> Result<bool> {
        exchange.begin(session, self.shared.logs_access());
        match admission::admit(&self.shared, self.listener, session, exchange).await {
            Ok(()) => Ok(false),
            Err(Halt::ClientLeft) => Err(Error::new_down(ErrorType::ConnectionClosed)),
            Err(Halt::Refused(refusal)) => {
                self.decide_keep_alive(session);
                // Boxed, so that every held request does not carry the room for it.
                Box::pin(answer::refuse(&self.shared, session, exchange, refusal)).await.map(|()| true)
            }
        }
    }

    async fn upstream_peer(&self, session: &mut Session, exchange: &mut Exchange) -> Result<Box<HttpPeer>> {
        if std::mem::take(&mut exchange.unreachable) {
            match Box::pin(admission::readmit(&self.shared, self.listener, session, exchange)).await {
                Ok(()) => {}
                Err(Halt::ClientLeft) => return Err(Error::new_down(ErrorType::ConnectionClosed)),
                Err(Halt::Refused(refusal)) => exchange.refusal = Some(refusal),
            }
        }
        let permit = exchange.permit.as_ref().ok_or_else(|| Error::new_in(ErrorType::ConnectError))?;
        Ok(upstream::peer(permit.slot()))
    }

    fn fail_to_connect(
        &self,
        _session: &mut Session,
        peer: &HttpPeer,
        exchange: &mut Exchange,
        mut error: Box<Error>,
    ) -> Box<Error> {
        tracing::debug!(%peer, %error, "cannot connect; holding the request again");
        exchange.connect_failed();
        error.set_retry(true);
        error
    }

    async fn connected_to_upstream(
        &self,
        session: &mut Session,
        _reused: bool,
        _peer: &HttpPeer,
        fd: RawFd,
        digest: Option<&Digest>,
        exchange: &mut Exchange,
    ) -> Result<()> {
        let Some((forwarded, permit)) = exchange.connected() else { return Ok(()) };
        watchdog::forwarded(forwarded, permit, UpstreamSocket::new(fd, digest));
        // Pingora does not relay an HTTP/2 app's interim responses.
        if permit.slot().protocol == Protocol::H2c && is_expect_continue_req(session.req_header()) {
            session.set_close_on_response_before_downstream_finish(false);
            session.write_continue_response().await.map_err(Error::into_down)?;
        }
        Ok(())
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        exchange: &mut Exchange,
    ) -> Result<()> {
        headers::edit_request(session.req_header(), request, exchange.context.client)?;
        exchange.plugins().for_each(|plugin| plugin.on_forward(request, &exchange.context));
        Ok(())
    }

    async fn request_body_filter(
        &self,
        _session: &mut Session,
        body: &mut Option<Bytes>,
        end: bool,
        _exchange: &mut Exchange,
    ) -> Result<()> {
        // Pingora would send an empty last frame as a chunk, and so end a chunked body twice.
        body.take_if(|data| end && data.is_empty());
        Ok(())
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        exchange: &mut Exchange,
    ) -> Result<()> {
        let upgrades = response.status == StatusCode::SWITCHING_PROTOCOLS;
        let interim = response.status.is_informational() && !upgrades;
        let client_version = session.req_header().version;
        headers::edit_response(response, client_version);
        session.set_ignore_info_resp(client_version == Version::HTTP_10);
        // Otherwise `100 Continue` counts as an answer given before the upload ended.
        session.set_close_on_response_before_downstream_finish(!interim);
        if !interim {
            watchdog::saw_output(!upgrades);
            exchange.answered(response.status);
            exchange.websocket = upgrades.then(Default::default);
            exchange.plugins().for_each(|plugin| plugin.on_response(response, &exchange.context));
            self.decide_keep_alive(session);
        }
        Ok(())
    }

    fn response_body_filter(
        &self,
        _session: &mut Session,
        body: &mut Option<Bytes>,
        _end: bool,
        exchange: &mut Exchange,
    ) -> Result<Option<Duration>> {
        watchdog::saw_output(true);
        match (&mut exchange.websocket, &body) {
            (Some(frames), Some(bytes)) => frames.observe(bytes),
            (Some(frames), None) if watchdog::timed_out().is_some() => *body = frames.close(),
            _ => {}
        }
        Ok(None)
    }

    /// The app may have acted on the request, so it is sent again only if that can do no harm.
    fn error_while_proxy(
        &self,
        _peer: &HttpPeer,
        session: &mut Session,
        mut error: Box<Error>,
        exchange: &mut Exchange,
        reused: bool,
    ) -> Box<Error> {
        error.retry.decide_reuse(reused);
        let resend = error.retry()
            && session.req_header().method.is_idempotent()
            && !session.retry_buffer_truncated()
            && exchange.status.is_none()
            && exchange.resends < RESENDS
            && watchdog::timed_out().is_none();
        if resend {
            exchange.resends += 1;
            watchdog::admitting();
        }
        error.set_retry(resend);
        error
    }

    async fn fail_to_proxy(
        &self,
        session: &mut Session,
        error: &Error,
        exchange: &mut Exchange,
    ) -> FailToProxy {
        let refusal = exchange.refusal.take().or_else(watchdog::timed_out).or_else(|| blame(error, exchange));
        if let Some(refusal) = refusal {
            // Pingora closes an HTTP/1 connection after any failure.
            session.set_keepalive(None);
            answer::refuse(&self.shared, session, exchange, refusal).await.ok();
        }
        FailToProxy { error_code: exchange.status.map_or(0, u16::from), can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _error: Option<&Error>, exchange: &mut Exchange) {
        exchange.permit = None;
        exchange.bytes_sent = session.body_bytes_sent();
    }

    fn suppress_error_log(&self, _session: &Session, _exchange: &Exchange, _error: &Error) -> bool {
        true
    }

    fn suppress_proxy_warn_log(&self, _: &Session, _: &Exchange, _: &Error, _: ProxyWarnLogContext) -> bool {
        true
    }
}

/// The answer to a failure, unless the client has gone.
fn blame(error: &Error, exchange: &Exchange) -> Option<Refusal> {
    if *error.esource() == ErrorSource::Downstream {
        let malformed = matches!(error.etype(), ErrorType::InvalidHTTPHeader | ErrorType::Custom(_));
        return malformed.then_some(Refusal::BAD_REQUEST);
    }
    exchange.log_upstream_error(error);
    Some(Refusal::UPSTREAM_ERROR)
}
