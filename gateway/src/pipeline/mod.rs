//! A request's way from its parsed head to its last byte.
//!
//! Every request is admitted here. An ordinary one then takes the [`direct`] lane, and any other the [`general`]
//! one, which is Pingora's proxy. Both leave every decision to the [`Exchange`].

mod admission;
mod compression;
pub(crate) mod connection_auth;
pub(crate) mod direct;
mod exchange;
mod general;
mod headers;
mod local_reply;
mod mirror;
mod origin;
mod record;
mod target;
pub(crate) mod timeouts;

use std::sync::Arc;

use bytes::BytesMut;
use http::{Method, StatusCode};
use pingora_core::apps::HttpPersistentSettings;
use pingora_core::protocols::http::ServerSession;
use pingora_core::server::ShutdownWatch;

use self::admission::Abort;
pub(crate) use self::connection_auth::SignIn;
use self::direct::{Connections, Outcome};
use self::exchange::Exchange;
use self::general::General;
pub(crate) use self::local_reply::reject;
use crate::listener::{ConnectionInfo, InFlight, Socket, watchdog};
use crate::router::live_config::Shared;
pub(crate) use crate::upstream::connect::{UpstreamConfig, UpstreamSocket};

/// A held request keeps its head in memory. HTTP/2 has the same limit from Pingora.
pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;

/// The two lanes of one worker.
pub(crate) struct Lanes {
    pub(crate) shared: Arc<Shared>,
    pub(crate) goodbye: ShutdownWatch,
    requests: InFlight,
    connections: Connections,
    general: General,
}

/// An HTTP/1 connection between two requests.
pub(crate) struct Reuse {
    pub(crate) socket: Box<Socket>,
    pub(crate) unread: Option<Unread>,
}

/// What has been read of the next request.
pub(crate) enum Unread {
    Bytes(BytesMut),
    /// Pingora's proxy tells only a session, and not even whether there is any.
    Sealed(HttpPersistentSettings),
}

impl Lanes {
    pub(crate) fn new(shared: Arc<Shared>, requests: InFlight, goodbye: ShutdownWatch) -> Self {
        Self {
            general: General::new(shared.clone()),
            shared,
            goodbye,
            requests,
            connections: Connections::default(),
        }
    }

    /// Serves a request of which `arrived` bytes have been read.
    pub(crate) async fn serve(
        &self,
        mut session: ServerSession,
        door: &ConnectionInfo,
        arrived: usize,
    ) -> Option<Reuse> {
        watchdog::admitting();
        if session.req_header().method == Method::CONNECT {
            Box::pin(reject(session, StatusCode::METHOD_NOT_ALLOWED)).await;
            return None;
        }
        let mut exchange = Exchange::new(&self.shared, self.requests.token(), door, session.req_header());
        let outcome = match admission::admit(&self.shared, &mut session, &mut exchange).await {
            Ok(()) => direct::forward(self, &mut session, &mut exchange, arrived).await,
            Err(halt) => Outcome::Halted(halt),
        };
        // What is rare is boxed, so that every connection does not carry the room for it.
        match outcome {
            Outcome::Done => {}
            Outcome::Unusual => {
                return Box::pin(self.general.forward(session, exchange, &self.goodbye)).await;
            }
            Outcome::Halted(Abort::ClientLeft) => return None,
            Outcome::Halted(Abort::Refused(refusal)) => {
                Box::pin(local_reply::refuse(&self.shared, &mut session, &mut exchange, refusal))
                    .await
                    .ok()?;
            }
            Outcome::Failed(error) => {
                Box::pin(local_reply::fail(&self.shared, &mut session, &mut exchange, &error)).await;
                exchange.ended(&session);
                return None;
            }
        }
        exchange.ended(&session);
        // A client may send the rest of a refused body, but not at its leisure.
        if !session.is_body_done() {
            watchdog::answering();
        }
        let (stream, unread) = session.finish().await.ok()??.into_parts();
        Some(Reuse { socket: Socket::from_stream(stream)?, unread: unread.map(Unread::Bytes) })
    }
}

/// A session for the request that begins with `start`.
pub(crate) fn http1_session(socket: Box<Socket>, start: Unread) -> ServerSession {
    let mut session = ServerSession::new_http1(socket);
    match start {
        Unread::Bytes(bytes) => session.set_pipelined_prefix(bytes),
        Unread::Sealed(settings) => settings.apply_to_session(&mut session),
    }
    // Pingora's timeouts apply to each read. The watchdog has deadlines instead.
    session.set_keepalive(Some(0));
    session.set_read_timeout(None);
    session.set_pipelining_enabled(true);
    session
}
