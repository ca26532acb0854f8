//! The lane for a request that has wholly arrived and goes to a cleartext app.
//!
//! With nothing left to read from the client, one loop can do what takes Pingora's proxy two halves and the
//! channels between them. Pingora's sessions still parse and frame every message.

mod http1;
mod http2;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use pingora_core::connectors::http::v2::ConnectionRef;
use pingora_core::protocols::http::ServerSession;
use pingora_error::{Error, ErrorType, Result};
use pingora_http::ResponseHeader;
use tidegate_proto::{EndpointId, Protocol};

use super::Lanes;
use super::admission::{self, Abort};
use super::connection_auth::Owner;
use super::exchange::Exchange;
use crate::listener::Socket;
use crate::upstream::pool::Idle;

/// One worker's connections to instances.
#[derive(Default)]
pub(crate) struct Connections {
    http1: Arc<Idle<Box<Socket>>>,
    http2: Arc<Idle<ConnectionRef>>,
}

/// Addresses are reused, and a new instance must not inherit the connections of a dead one.
pub(crate) type PoolKey = (EndpointId, SocketAddr, Option<Owner>);

pub(crate) enum Outcome {
    Done,
    /// It is for the general lane, and nothing of it has been lost.
    Unusual,
    Halted(Abort),
    Failed(Box<Error>),
}

/// How an attempt went wrong.
enum Failure {
    Unusual,
    Unreachable(Box<Error>),
    Broken { error: Box<Error>, reused: bool },
}

pub(crate) async fn forward(
    lanes: &Lanes,
    session: &mut ServerSession,
    exchange: &mut Exchange,
    arrived: usize,
) -> Outcome {
    // An HTTP/1 request's, once it has been taken from the session.
    let mut body: Option<Bytes> = None;
    loop {
        let attempt = match destination(exchange) {
            Some((Protocol::Http1, place)) => {
                http1::attempt(lanes, session, exchange, place, (arrived, &mut body)).await
            }
            Some((Protocol::H2c, place)) => Box::pin(http2::attempt(lanes, session, exchange, place)).await,
            None => Err(Failure::Unusual),
        };
        match attempt {
            Ok(()) => return Outcome::Done,
            Err(Failure::Unusual) if body.is_none() => return Outcome::Unusual,
            // An update has moved the request, and there is no way to put its body back.
            Err(Failure::Unusual) => return Outcome::Failed(Error::new_up(ErrorType::ConnectError)),
            Err(Failure::Unreachable(error)) => _ = exchange.connect_failed(&error),
            Err(Failure::Broken { mut error, reused }) => {
                if !exchange.tries_again(session, &mut error, reused) {
                    return Outcome::Failed(error);
                }
            }
        }
        if exchange.setback.is_some()
            && let Err(halt) = Box::pin(admission::readmit(&lanes.shared, session, exchange)).await
        {
            return Outcome::Halted(halt);
        }
    }
}

fn destination(exchange: &Exchange) -> Option<(Protocol, PoolKey)> {
    let (upstream, slot) = exchange.destination()?;
    Some((upstream.protocol(slot), (slot.endpoint.clone(), upstream.plain_address(slot)?, exchange.owner)))
}

async fn connect(exchange: &Exchange) -> Result<Box<Socket>, Failure> {
    let (upstream, slot) = exchange.destination().ok_or(Failure::Unusual)?;
    upstream.connect(slot).await.map_err(Failure::Unreachable)
}

/// Reads from the app, unless the client leaves first.
async fn watching<T>(session: &mut ServerSession, read: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        read = read => read.map_err(Error::into_up),
        // With `true` Pingora would set up its body reader late, and lose a byte of a pipelined request.
        _ = session.read_body_or_idle(false) => Err(Error::new_down(ErrorType::ConnectionClosed)),
    }
}

async fn write_head(session: &mut ServerSession, head: Box<ResponseHeader>, ended: bool) -> Result<()> {
    match session {
        ServerSession::H2(stream) => stream.write_response_header(head, ended),
        _ => session.write_response_header(head).await,
    }
    .map_err(Error::into_down)
}

fn invalid() -> Box<Error> {
    Error::new_up(ErrorType::InvalidHTTPHeader)
}
