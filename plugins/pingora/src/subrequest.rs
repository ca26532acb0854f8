//! A route as the back end of a plugin's own requests, such as mirrored ones. Each uses a new HTTP/1.1 connection.

use std::sync::Arc;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use http::Response;
use http::header::CONTENT_LENGTH;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_core::protocols::l4::stream::Stream;
use tidegate_plugin::chain::{self, LocalReply};
use tidegate_plugin::{
    AdmissionPermit, Backend, Outcome, Refusal, RequestHeader, RequestState, ResponseHeader, Subrequest,
    SubrequestResponse,
};
use tokio::net::TcpStream;

use crate::route::{Route, RouteChain};

/// Runs the plugins' `on_end` when it is dropped, since the plugin that sent the request may cancel it.
struct Call {
    request: Subrequest,
    routes: RouteChain,
    state: RequestState,
    started: Instant,
    outcome: Outcome,
}

impl Backend for Route {
    fn send(self: Arc<Self>, request: Subrequest) -> SubrequestResponse {
        Box::pin(async move {
            let state = RequestState::new(request.origin);
            let mut call = Call {
                request,
                routes: RouteChain::default(),
                state,
                started: Instant::now(),
                outcome: Outcome::default(),
            };
            let response = call.run(self).await;
            call.outcome.status =
                Some(response.as_ref().map_or_else(|refusal| refusal.status, Response::status));
            if let Err(refusal) = &response {
                call.outcome.reason = Some(refusal.reason);
            }
            response
        })
    }
}

impl Call {
    async fn run(&mut self, route: Arc<Route>) -> Result<Response<Bytes>, Refusal> {
        match self.routes.decide(route, &self.request.head, &mut self.state).await {
            Ok(()) => {}
            Err(LocalReply::Refusal(refusal)) => return Err(refusal),
            Err(LocalReply::Reply(reply)) => {
                self.outcome.reason = Some(reply.reason);
                let mut response = Response::new(reply.body);
                *response.status_mut() = reply.status;
                *response.headers_mut() = reply.headers;
                return Ok(response);
            }
            Err(_) => return Err(Refusal::NO_BACKEND),
        }
        if self.state.context.body_limit.is_some_and(|limit| self.request.body.len() as u64 > limit) {
            return Err(Refusal::BODY_TOO_LARGE);
        }
        let (_permit, mut upstream) = self.connect().await?;

        let mut head = self.request.head.clone();
        let mut filters = chain::forward(self.routes.plugins(), &mut head, &mut self.state)?;
        let filtered = filters.filter(self.request.body.clone(), true)?;
        let body = if self.request.body.is_empty() { Bytes::new() } else { filtered };
        let mut response = send_request(&mut upstream, head, &body).await.ok_or(Refusal::UPSTREAM_ERROR)?;

        chain::respond(self.routes.plugins(), &mut response, &self.state)?;
        let mut filters =
            chain::response_body(self.routes.plugins(), &self.request.head, &mut response, &mut self.state)?;
        let (mut body, mut is_last) = (BytesMut::new(), false);
        while !is_last {
            let chunk = upstream.read_body_bytes().await.map_err(|_| Refusal::UPSTREAM_ERROR)?;
            is_last = chunk.is_none();
            let chunk = filters.filter(chunk.unwrap_or_default(), is_last)?;
            self.outcome.bytes_sent += chunk.len() as u64;
            match self.request.max_response_bytes {
                Some(limit) if body.len() + chunk.len() > limit => return Err(Refusal::UPSTREAM_ERROR),
                Some(_) => body.extend_from_slice(&chunk),
                None => {}
            }
        }
        Ok(Response::from_parts(response.into(), body.freeze()))
    }

    async fn connect(&mut self) -> Result<(Box<dyn AdmissionPermit>, HttpSession), Refusal> {
        self.state.context.passive |= !self.request.may_wake;
        let mut admission = self.routes.admit(&self.state);
        loop {
            let mut permit = match admission {
                Ok(permit) => permit,
                Err(held) if self.request.may_wake => held.await.map_err(|rejection| rejection.refusal)?,
                Err(_) => return Err(Refusal::NO_ENDPOINTS),
            };
            match TcpStream::connect(permit.address()).await {
                Ok(stream) => {
                    permit.on_connect();
                    return Ok((permit, HttpSession::new(Box::new(Stream::from(stream)))));
                }
                Err(_) => admission = Err(permit.on_connect_failure()),
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.outcome.duration = self.started.elapsed();
        chain::end(self.routes.plugins(), &self.request.head, &self.outcome, &mut self.state);
    }
}

/// Sends the whole request, and returns the head of the final response.
async fn send_request(
    upstream: &mut HttpSession,
    mut head: RequestHeader,
    body: &[u8],
) -> Option<ResponseHeader> {
    head.insert_header(CONTENT_LENGTH, body.len()).ok()?;
    upstream.write_request_header(Box::new(head)).await.ok()?;
    upstream.write_body(body).await.ok()?;
    upstream.finish_body().await.ok()?;
    loop {
        upstream.read_response().await.ok()?;
        let response = upstream.resp_header()?;
        if !response.status.is_informational() {
            return Some(response.clone());
        }
    }
}
