//! A scaler's connections: to its gateway, to the leader, and from its followers. Each carries lines of JSON.

use std::io;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_core::overview::{DayHistory, Overview, Query, RouteQuery, Routes};
use tidegate_core::{GatewayId, Message};
use tidegate_proto::{Encoder, MAX_MESSAGE_BYTES};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::codec::{Framed, LinesCodec, LinesCodecError};

use crate::input::{Input, Peer};

/// The version of the protocol between scalers. Two releases talk to each other during a rolling upgrade, so only new
/// fields with defaults may be added under the same version. Any other change needs a new version, with the old one
/// still supported.
const PEER_PROTOCOL: u32 = 1;

/// A connection with this many unsent messages is closed. It gets the full state again when it reconnects.
const MAX_BACKLOG: usize = 1024;

/// Scalers exchange messages every few seconds, so a connection that is silent for this long is dead.
const PEER_IDLE_TIMEOUT: Duration = Duration::from_secs(8);

/// How long the gateway may take to list its routes.
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(3);

/// A handle on a running [`crate::Scaler`], through which it is given connections and asked for overviews. A method
/// that takes a connection returns when that connection ends.
#[derive(Clone, Debug)]
pub struct ScalerHandle {
    pub(crate) name: GatewayId,
    pub(crate) inputs: mpsc::UnboundedSender<Input>,
}

/// Why a connection ended other than by being closed.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The connection failed, or a line was too long.
    #[error(transparent)]
    Transport(#[from] LinesCodecError),
    /// A line was not a valid message.
    #[error("unreadable message: {0}")]
    Malformed(#[from] serde_json::Error),
    /// The other scaler speaks another version of the protocol.
    #[error("the other scaler speaks protocol {0} and this one {PEER_PROTOCOL}; finish the upgrade")]
    Protocol(u32),
}

/// The first line that a follower sends to the leader.
#[derive(Serialize, Deserialize)]
struct Hello {
    protocol: u32,
    #[serde(flatten)]
    purpose: HelloKind,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum HelloKind {
    /// The follower will report for this gateway from now on.
    Gateway(GatewayId),
    /// The follower asks for one overview, and then the connection ends.
    Overview(Query),
    /// The same for the routes of the leader's gateway. A leader of release 5bc0281 closes the connection instead.
    Routes(RouteQuery),
}

impl ScalerHandle {
    /// Sends configuration to this scaler's gateway, and receives its reports.
    pub async fn serve_gateway(&self, gateway: impl AsyncRead + AsyncWrite) {
        let mut encoder = Encoder::default();
        let split = |update| encoder.split(update);
        if let Err(error) =
            self.exchange(lines(gateway), Peer::Gateway, split, Message::Report, Duration::MAX).await
        {
            tracing::warn!(%error, "lost the gateway");
        }
    }

    /// Reports to the leader and takes its grants.
    pub async fn follow_leader(&self, leader: impl AsyncRead + AsyncWrite) -> Result<(), ConnectionError> {
        let mut lines = lines(leader);
        let hello = Hello { protocol: PEER_PROTOCOL, purpose: HelloKind::Gateway(self.name.clone()) };
        lines.send(serde_json::to_string(&hello)?).await?;
        self.exchange(lines, Peer::Leader, unsplit, Message::Directive, PEER_IDLE_TIMEOUT).await
    }

    /// Receives a follower's reports, and grants it slots while this scaler leads.
    pub async fn serve_follower(&self, follower: impl AsyncRead + AsyncWrite) -> Result<(), ConnectionError> {
        let mut lines = lines(follower);
        let Some(line) = timeout(PEER_IDLE_TIMEOUT, lines.next()).await.map_err(timeout_error)? else {
            return Ok(());
        };
        let Hello { protocol, purpose } = serde_json::from_str(&line?)?;
        if protocol != PEER_PROTOCOL {
            return Err(ConnectionError::Protocol(protocol));
        }
        let gateway = match purpose {
            HelloKind::Gateway(gateway) => gateway,
            HelloKind::Overview(query) => return answer(lines, self.overview(query).await).await,
            HelloKind::Routes(query) => return answer(lines, self.routes(query).await).await,
        };
        let peer = |outbox| Peer::Follower(gateway.clone(), outbox);
        self.exchange(
            lines,
            peer,
            unsplit,
            |report| Message::Bulletin(gateway.clone(), report),
            PEER_IDLE_TIMEOUT,
        )
        .await
    }

    /// Asks the engine for an overview of the apps. Returns `None` unless this scaler leads.
    pub async fn overview(&self, query: Query) -> Option<Overview> {
        let (reply, answer) = oneshot::channel();
        self.inputs.send(Input::Overview(query, reply)).ok()?;
        answer.await.ok()?
    }

    /// Asks the scaler at the other end of `leader` for an overview. Returns `None` unless that scaler leads.
    pub async fn ask_leader(
        leader: impl AsyncRead + AsyncWrite,
        query: Query,
    ) -> Result<Option<Overview>, ConnectionError> {
        ask(leader, HelloKind::Overview(query)).await
    }

    /// Asks this scaler's gateway for its routes. Returns `None` if that is not connected, or does not answer.
    pub async fn routes(&self, query: RouteQuery) -> Option<Routes> {
        let (reply, answer) = oneshot::channel();
        self.inputs.send(Input::Routes(query, reply)).ok()?;
        timeout(INSPECTION_TIMEOUT, answer).await.ok()?.ok()
    }

    /// The same for the scaler at the other end of `leader`.
    pub async fn ask_leader_for_routes(
        leader: impl AsyncRead + AsyncWrite,
        query: RouteQuery,
    ) -> Result<Option<Routes>, ConnectionError> {
        ask(leader, HelloKind::Routes(query)).await
    }

    /// As [`Engine::history`](tidegate_core::Engine::history).
    pub async fn history(&self) -> Option<DayHistory> {
        let (reply, answer) = oneshot::channel();
        self.inputs.send(Input::History(reply)).ok()?;
        answer.await.ok()?
    }

    /// As [`Engine::restore_history`](tidegate_core::Engine::restore_history).
    pub fn restore_history(&self, stored: DayHistory) {
        let _ = self.inputs.send(Input::StoredHistory(stored));
    }

    /// Registers a connection with the scaler's loop, and then carries messages both ways until it ends.
    ///
    /// `split` cuts an outgoing message into lines, and `message` wraps an incoming one for the engine.
    async fn exchange<Out: Serialize, In: DeserializeOwned>(
        &self,
        lines: Framed<impl AsyncRead + AsyncWrite, LinesCodec>,
        peer: impl FnOnce(mpsc::Sender<Out>) -> Peer,
        mut split: impl FnMut(Out) -> Vec<Out>,
        message: impl Fn(In) -> Message,
        idle_timeout: Duration,
    ) -> Result<(), ConnectionError> {
        let (outbox, mut outgoing) = mpsc::channel(MAX_BACKLOG);
        let weak_outbox = outbox.downgrade();
        let _ = self.inputs.send(Input::Connected(peer(outbox)));
        let (mut sink, mut stream) = lines.split();
        let send = async {
            while let Some(message) = outgoing.recv().await {
                for piece in split(message) {
                    sink.feed(serde_json::to_string(&piece)?).await?;
                }
                sink.flush().await?;
            }
            Ok(())
        };
        let receive = async {
            while let Some(line) = timeout(idle_timeout, stream.next()).await.map_err(timeout_error)? {
                // The loop drops our outbox when a newer connection from the same peer replaces this one. Messages
                // that are still buffered here are older than those on the new connection, so they must not be
                // delivered.
                if weak_outbox.strong_count() == 0 {
                    break;
                }
                let _ = self.inputs.send(Input::Message(message(serde_json::from_str(&line?)?)));
            }
            Ok(())
        };
        tokio::select! {
            ended = send => ended,
            ended = receive => ended,
        }
    }
}

/// Asks one question on a connection of its own.
async fn ask<T: DeserializeOwned>(
    leader: impl AsyncRead + AsyncWrite,
    purpose: HelloKind,
) -> Result<Option<T>, ConnectionError> {
    let mut lines = lines(leader);
    lines.send(serde_json::to_string(&Hello { protocol: PEER_PROTOCOL, purpose })?).await?;
    let Some(line) = timeout(PEER_IDLE_TIMEOUT, lines.next()).await.map_err(timeout_error)? else {
        return Ok(None);
    };
    Ok(serde_json::from_str(&line?)?)
}

async fn answer(
    mut lines: Framed<impl AsyncWrite + Unpin, LinesCodec>,
    answer: impl Serialize,
) -> Result<(), ConnectionError> {
    let line = serde_json::to_string(&answer)?;
    Ok(timeout(PEER_IDLE_TIMEOUT, lines.send(line)).await.map_err(timeout_error)??)
}

fn unsplit<T>(message: T) -> Vec<T> {
    vec![message]
}

fn lines<S: AsyncRead + AsyncWrite>(stream: S) -> Framed<std::pin::Pin<Box<S>>, LinesCodec> {
    Framed::new(Box::pin(stream), LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES))
}

fn timeout_error(elapsed: tokio::time::error::Elapsed) -> LinesCodecError {
    io::Error::from(elapsed).into()
}
