//! One request's way through the plugins' hooks and the activator, in the order of Pingora's phases.

use std::net::SocketAddr;
use std::time::Instant;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Method, Response, StatusCode, Uri, Version};
use parking_lot::Mutex;
use pingora_core::protocols::http::HttpTask;
use pingora_core::{Error, ErrorSource, ErrorType, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::Session;
use tidegate_plugin::chain::{self, BodyFilters, LocalReply};
use tidegate_plugin::{AdmissionPermit, Origin, Outcome, Refusal, Reply, RequestState, path};
use tidegate_stop_page::Answer;

use crate::disconnect::until_disconnect;
use crate::response_filter::ResponseFilter;
use crate::route::{RouteChain, Router};

/// The endpoint of a request's slot, in its extensions.
#[derive(Clone, Copy)]
struct Upstream(SocketAddr);

/// The address of the endpoint that has a slot for this request. Call it in your `upstream_peer`.
///
/// It fails for a request that has no route.
pub fn upstream(session: &Session) -> Result<SocketAddr> {
    match session.req_header().extensions.get() {
        Some(Upstream(address)) => Ok(*address),
        None => Error::e_explain(ErrorType::HTTPStatus(404), "the request has no route"),
    }
}

pub(crate) struct Exchange {
    routes: RouteChain,
    state: RequestState,
    permit: Option<Box<dyn AdmissionPermit>>,
    has_failed_to_connect: bool,
    /// The mutex is never locked: it only makes the filters `Sync`.
    request_filters: Mutex<BodyFilters>,
    /// The bytes of the request's body that this attempt has read.
    bytes_received: u64,
    /// The refusal behind the error that Pingora is handling.
    refusal: Option<Refusal>,
    arrived: Instant,
    outcome: Outcome,
}

impl Exchange {
    pub(crate) fn new() -> Self {
        Self {
            routes: RouteChain::default(),
            state: RequestState::default(),
            permit: None,
            has_failed_to_connect: false,
            request_filters: Mutex::default(),
            bytes_received: 0,
            refusal: None,
            arrived: Instant::now(),
            outcome: Outcome::default(),
        }
    }

    /// Whether the gateway, and not the app, has answered the request or cut it short.
    pub(crate) fn is_refused(&self) -> bool {
        self.outcome.reason.is_some_and(|reason| reason != Refusal::UPSTREAM_ERROR.reason)
    }

    /// Routes the request and runs the hooks that decide on it. Returns whether it has been answered.
    pub(crate) async fn decide(&mut self, session: &mut Session, router: &dyn Router) -> Result<bool> {
        let decision = match resolve_dot_segments(session.req_header_mut()) {
            None => Err(Refusal::BAD_REQUEST.into()),
            Some(()) => {
                let Some(route) = router.route(session.req_header()) else { return Ok(false) };
                self.state = RequestState::new(origin(session));
                // The head is copied because watching the client borrows the whole session.
                let request = session.req_header().clone();
                until_disconnect(session, self.routes.decide(route, &request, &mut self.state)).await?
            }
        };
        match decision {
            Ok(()) => return Ok(false),
            Err(LocalReply::Reply(reply)) => self.send_reply(session, reply).await?,
            Err(LocalReply::Refusal(refusal)) => self.send_refusal(session, &refusal).await?,
            Err(_) => self.send_refusal(session, &Refusal::NO_BACKEND).await?,
        }
        Ok(true)
    }

    /// Holds the request until an endpoint has a slot for it. It runs again for each retry.
    pub(crate) async fn admit(&mut self, session: &mut Session) -> Result<()> {
        if self.routes.is_empty() {
            return Ok(());
        }
        let admission = match self.permit.take() {
            Some(permit) if std::mem::take(&mut self.has_failed_to_connect) => {
                Err(permit.on_connect_failure())
            }
            Some(permit) => Ok(permit),
            None => self.routes.admit(&self.state),
        };
        let permit = match admission {
            Ok(permit) => permit,
            Err(held) => {
                until_disconnect(session, held).await?.map_err(|rejection| self.refuse(rejection.refusal))?
            }
        };
        session.req_header_mut().extensions_mut().insert(Upstream(permit.address()));
        self.permit = Some(permit);
        Ok(())
    }

    /// Has the request held again, unless the fault is in TLS, where every endpoint would fail alike.
    pub(crate) fn on_connect_failure(&mut self, error: &mut Error) {
        use ErrorType::{HandshakeError, InvalidCert, TLSHandshakeFailure};
        if self.permit.is_some()
            && !matches!(error.etype(), HandshakeError | InvalidCert | TLSHandshakeFailure)
        {
            self.has_failed_to_connect = true;
            error.set_retry(true);
        }
    }

    pub(crate) fn on_connect(&mut self) {
        if let Some(permit) = &mut self.permit {
            permit.on_connect();
        }
    }

    pub(crate) fn edit_request(&mut self, session: &mut Session, request: &mut RequestHeader) -> Result<()> {
        let had_length = request.headers.contains_key(CONTENT_LENGTH);
        let filters = chain::forward(self.routes.plugins(), request, &mut self.state);
        let mut filters = filters.map_err(|refusal| self.refuse(refusal))?;
        if !filters.is_empty() && session.is_body_empty() {
            std::mem::take(&mut filters)
                .filter(Bytes::new(), true)
                .map_err(|refusal| self.refuse(refusal))?;
            if had_length {
                request.insert_header(CONTENT_LENGTH, 0)?;
            }
        }
        self.request_filters = Mutex::new(filters);
        self.bytes_received = 0;
        Ok(())
    }

    pub(crate) fn filter_request_body(
        &mut self,
        session: &Session,
        body: &mut Option<Bytes>,
        is_last: bool,
    ) -> Result<()> {
        if self.routes.is_empty() || session.was_upgraded() {
            return Ok(());
        }
        let chunk = body.take().unwrap_or_default();
        self.bytes_received += chunk.len() as u64;
        if self.state.context.body_limit.is_some_and(|limit| self.bytes_received > limit) {
            return Err(self.refuse(Refusal::BODY_TOO_LARGE));
        }
        let output =
            self.request_filters.get_mut().filter(chunk, is_last).map_err(|refusal| self.refuse(refusal))?;
        // To Pingora, `None` ends the body. It skips an empty chunk, unless that is the last one, which it would
        // write and so end a chunked body twice.
        if !is_last || !output.is_empty() {
            *body = Some(output);
        }
        Ok(())
    }

    pub(crate) fn edit_response(
        &mut self,
        session: &mut Session,
        response: &mut ResponseHeader,
    ) -> Result<()> {
        let is_upgrade = response.status == StatusCode::SWITCHING_PROTOCOLS;
        if self.routes.is_empty() || response.status.is_informational() && !is_upgrade {
            return Ok(());
        }
        if let Some(permit) = &self.permit {
            permit.on_status(response.status);
        }
        let request = session.req_header();
        let filters = chain::respond(self.routes.plugins(), response, &self.state)
            .and_then(|()| chain::response_body(self.routes.plugins(), request, response, &mut self.state))
            .map_err(|refusal| self.refuse(refusal))?;
        let has_body = request.method != Method::HEAD && !matches!(response.status.as_u16(), 101 | 204 | 304);
        if filters.is_empty() || !has_body {
            return Ok(());
        }
        // An HTTP/1.0 client knows no chunks, and takes the closing of the connection for the body's end.
        if filters.changes_length() && request.version == Version::HTTP_11 {
            response.set_version(Version::HTTP_11);
            response.insert_header(TRANSFER_ENCODING, "chunked")?;
        }
        let Some(module) = session.downstream_modules_ctx.get_mut::<ResponseFilter>() else {
            return Error::e_explain(ErrorType::InternalError, "the module for response filters is missing");
        };
        module.start(filters);
        Ok(())
    }

    /// Answers a request that has failed, if it was refused or its upstream is at fault. Returns the status.
    pub(crate) async fn fail(&mut self, session: &mut Session, error: &Error) -> Option<StatusCode> {
        let from_filter = session.downstream_modules_ctx.get_mut().and_then(ResponseFilter::abort);
        let is_upstreams_fault = !self.routes.is_empty() && *error.esource() == ErrorSource::Upstream;
        let refusal =
            self.refusal.take().or(from_filter).or(is_upstreams_fault.then_some(Refusal::UPSTREAM_ERROR))?;
        self.permit = None;
        self.outcome.reason = Some(refusal.reason);
        if final_status(session).is_none() {
            session.set_keepalive(None);
            self.send_refusal(session, &refusal).await.ok();
        }
        Some(refusal.status)
    }

    pub(crate) fn end(&mut self, session: &Session) {
        self.permit = None;
        self.outcome.status = final_status(session);
        self.outcome.duration = self.arrived.elapsed();
        self.outcome.bytes_sent = session.body_bytes_sent() as u64;
        chain::end(self.routes.plugins(), session.req_header(), &self.outcome, &mut self.state);
    }

    /// Keeps the refusal for [`Self::fail`], and returns the error that makes Pingora call it.
    fn refuse(&mut self, refusal: Refusal) -> Box<Error> {
        let error = Error::explain(ErrorType::HTTPStatus(refusal.status.as_u16()), refusal.reason);
        self.refusal = Some(refusal);
        // With an HTTP/2 upstream, Pingora ignores a body filter's error that is not the client's, and waits on.
        error.into_down()
    }

    async fn send_refusal(&mut self, session: &mut Session, refusal: &Refusal) -> Result<()> {
        let page = self.routes.stop_page().filter(|_| refusal.reason == Refusal::STOPPED);
        let Answer { head, body } = Answer::new(refusal, session.req_header(), page)
            .reworded(|| chain::refusal_json(self.routes.plugins(), refusal));
        self.outcome.reason = Some(refusal.reason);
        self.send(session, head, body).await
    }

    async fn send_reply(&mut self, session: &mut Session, reply: Reply) -> Result<()> {
        let (mut parts, ()) = Response::new(()).into_parts();
        parts.status = reply.status;
        parts.headers = reply.headers;
        let mut head = ResponseHeader::from(parts);
        head.insert_header("tidegate-reason", reply.reason)?;
        let may_have_body = !matches!(reply.status.as_u16(), 204 | 304);
        if may_have_body {
            head.set_content_length(reply.body.len())?;
        }
        let sends_body = may_have_body && session.req_header().method != Method::HEAD;
        self.outcome.reason = Some(reply.reason);
        self.send(session, head, if sends_body { reply.body } else { Bytes::new() }).await
    }

    async fn send(&self, session: &mut Session, mut head: ResponseHeader, body: Bytes) -> Result<()> {
        // The response is already the gateway's own, so it is sent even if a plugin panics on it.
        chain::respond(self.routes.plugins(), &mut head, &self.state).ok();
        let mut tasks = vec![HttpTask::Header(Box::new(head), body.is_empty())];
        if !body.is_empty() {
            tasks.push(HttpTask::Body(Some(body), true));
        }
        session.write_response_tasks(tasks).await?;
        Ok(())
    }
}

fn origin(session: &Session) -> Origin {
    Origin {
        client: session.client_addr().and_then(|peer| peer.as_inet()).map(|peer| peer.ip().to_canonical()),
        secure: session.digest().is_some_and(|digest| digest.ssl_digest.is_some()),
        ..Origin::default()
    }
}

fn final_status(session: &Session) -> Option<StatusCode> {
    let status = session.response_written()?.status;
    (!status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS).then_some(status)
}

/// Otherwise `/public/../admin` would take the route of `/public`, and the app would serve `/admin`. `None` if the
/// path is ambiguous.
fn resolve_dot_segments(request: &mut RequestHeader) -> Option<()> {
    if let Some(resolved) = path::resolve(request.uri.path()).ok()? {
        let query = request.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut parts = request.uri.clone().into_parts();
        parts.path_and_query = Some(format!("{resolved}{query}").try_into().ok()?);
        request.set_uri(Uri::from_parts(parts).ok()?);
    }
    Some(())
}
