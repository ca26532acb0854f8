//! The lane that can forward anything: Pingora's proxy, and its phases.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use pingora_core::apps::HttpServerApp;
use pingora_core::modules::http::HttpModules;
use pingora_core::protocols::Digest;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v1::common::is_expect_continue_req;
use pingora_core::server::ShutdownWatch;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_error::{Error, ErrorType, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{FailToProxy, HttpProxy, ProxyHttp, ProxyWarnLogContext, Session};
use tidegate_proto::Protocol;

use super::admission::{self, Abort};
use super::exchange::Exchange;
use super::{Reuse, Unread, UpstreamSocket, http1_session, local_reply, target};
use crate::listener::Socket;
use crate::router::live_config::Shared;
use crate::upstream::connect;

tokio::task_local! {
    /// Pingora asks for a request's state with no argument that could carry it.
    static ADMITTED: Cell<Option<Exchange>>;
}

pub(crate) struct General(Arc<HttpProxy<Phases>>);

struct Phases(Arc<Shared>);

impl General {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self(Arc::new(pingora_proxy::http_proxy(&Arc::new(connect::conf()), Phases(shared))))
    }

    pub(crate) async fn forward(
        &self,
        session: ServerSession,
        exchange: Exchange,
        goodbye: &ShutdownWatch,
    ) -> Option<Reuse> {
        let forwarding = self.0.process_new_http(rewound(session).await?, goodbye);
        let (stream, settings) = ADMITTED.scope(Cell::new(Some(exchange)), forwarding).await?.consume();
        Some(Reuse { socket: Socket::from_stream(stream)?, unread: settings.map(Unread::Sealed) })
    }
}

/// Pingora's proxy reads an HTTP/1 request itself, so it gets a session that is back at the first byte.
async fn rewound(mut session: ServerSession) -> Option<ServerSession> {
    let Some(head) = session.as_http1().map(|it| it.get_headers_raw_bytes()) else { return Some(session) };
    // Without these the request has no body and is not the last, so the session hands back its socket and
    // all that it has read beyond the head.
    for name in [CONTENT_LENGTH, TRANSFER_ENCODING, CONNECTION] {
        session.req_header_mut().remove_header(&name);
    }
    session.set_keepalive(Some(0));
    let (stream, beyond) = session.finish().await.ok()??.into_parts();
    let mut start = BytesMut::from(&head[..]);
    start.extend_from_slice(&beyond.unwrap_or_default());
    Some(http1_session(Socket::from_stream(stream)?, Unread::Bytes(start)))
}

#[async_trait]
impl ProxyHttp for Phases {
    type CTX = Exchange;

    fn new_ctx(&self) -> Exchange {
        ADMITTED.with(Cell::take).expect("the proxy is only ever handed an admitted request")
    }

    fn init_downstream_modules(&self, _modules: &mut HttpModules) {}

    async fn upstream_peer(&self, session: &mut Session, exchange: &mut Exchange) -> Result<Box<HttpPeer>> {
        let admitted = async {
            target::normalize(session.req_header_mut())?;
            if exchange.setback.is_some() {
                Box::pin(admission::readmit(&self.0, session, exchange)).await?;
            }
            Ok(())
        };
        match admitted.await {
            Ok(()) => {}
            Err(Abort::ClientLeft) => return Err(Error::new_down(ErrorType::ConnectionClosed)),
            Err(Abort::Refused(refusal)) => exchange.refusal = Some(refusal),
        }
        let (upstream, slot) =
            exchange.destination().ok_or_else(|| Error::new_in(ErrorType::ConnectError))?;
        Ok(upstream.peer(slot, exchange.owner))
    }

    fn fail_to_connect(
        &self,
        _: &mut Session,
        _: &HttpPeer,
        exchange: &mut Exchange,
        mut error: Box<Error>,
    ) -> Box<Error> {
        let is_held_again = exchange.connect_failed(&error);
        error.set_retry(is_held_again);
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
        exchange.connected(UpstreamSocket::shared(fd, digest), !session.is_body_done());
        // Pingora does not relay an HTTP/2 app's interim responses.
        if exchange.protocol() == Some(Protocol::H2c) && is_expect_continue_req(session.req_header()) {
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
        let has_body = !session.is_body_empty();
        exchange.edit_request(session.req_header(), request, has_body)
    }

    async fn request_body_filter(
        &self,
        _session: &mut Session,
        body: &mut Option<Bytes>,
        end: bool,
        exchange: &mut Exchange,
    ) -> Result<()> {
        // Pingora would send an empty last frame as a chunk, and so end a chunked body twice.
        body.take_if(|data| end && data.is_empty());
        exchange.pass_input(body.as_ref(), end)
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        exchange: &mut Exchange,
    ) -> Result<()> {
        exchange.edit_response(&self.0, session, response)
    }

    fn response_body_filter(
        &self,
        _session: &mut Session,
        body: &mut Option<Bytes>,
        end: bool,
        exchange: &mut Exchange,
    ) -> Result<Option<Duration>> {
        exchange.pass_output(body, end);
        Ok(None)
    }

    fn error_while_proxy(
        &self,
        _peer: &HttpPeer,
        session: &mut Session,
        mut error: Box<Error>,
        exchange: &mut Exchange,
        reused: bool,
    ) -> Box<Error> {
        let again = exchange.tries_again(session, &mut error, reused);
        error.set_retry(again);
        error
    }

    async fn fail_to_proxy(
        &self,
        session: &mut Session,
        error: &Error,
        exchange: &mut Exchange,
    ) -> FailToProxy {
        local_reply::fail(&self.0, session, exchange, error).await;
        FailToProxy { error_code: exchange.status.map_or(0, u16::from), can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _error: Option<&Error>, exchange: &mut Exchange) {
        exchange.ended(session);
    }

    fn suppress_error_log(&self, _session: &Session, _exchange: &Exchange, _error: &Error) -> bool {
        true
    }

    fn suppress_proxy_warn_log(&self, _: &Session, _: &Exchange, _: &Error, _: ProxyWarnLogContext) -> bool {
        true
    }
}
