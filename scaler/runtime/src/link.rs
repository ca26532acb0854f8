//! A scaler's connections: to its gateway, to the leader, and from its followers. Each carries lines of JSON.

use std::io;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_core::overview::{Overview, Query};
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
const BACKLOG: usize = 1024;

/// Scalers exchange messages every few seconds, so a connection that is silent for this long is dead.
const PEER_SILENCE: Duration = Duration::from_secs(8);

/// A handle on a running [`crate::Scaler`], through which it is given connections and asked for overviews. A method
/// that takes a connection returns when that connection ends.
#[derive(Clone, Debug)]
pub struct Link {
    pub(crate) name: GatewayId,
    pub(crate) inputs: mpsc::UnboundedSender<Input>,
}

/// Why a connection ended other than by being closed.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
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
struct Greeting {
    protocol: u32,
    #[serde(flatten)]
    purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Purpose {
    /// The follower will report for this gateway from now on.
    Gateway(GatewayId),
    /// The follower asks for one overview, and then the connection ends.
    Overview(Query),
}

impl Link {
    /// Sends configuration to this scaler's gateway, and receives its reports.
    pub async fn serve(&self, gateway: impl AsyncRead + AsyncWrite) {
        let mut encoder = Encoder::default();
        let split = |update| encoder.split(update);
        if let Err(error) =
            self.exchange(lines(gateway), Peer::Gateway, split, Message::Report, Duration::MAX).await
        {
            tracing::warn!(%error, "lost the gateway");
        }
    }

    /// Reports to the leader and takes its grants.
    pub async fn follow(&self, leader: impl AsyncRead + AsyncWrite) -> Result<(), LinkError> {
        let mut lines = lines(leader);
        let greeting = Greeting { protocol: PEER_PROTOCOL, purpose: Purpose::Gateway(self.name.clone()) };
        lines.send(serde_json::to_string(&greeting)?).await?;
        self.exchange(lines, Peer::Leader, whole, Message::Directive, PEER_SILENCE).await
    }

    /// Receives a follower's reports, and grants it slots while this scaler leads.
    pub async fn lead(&self, follower: impl AsyncRead + AsyncWrite) -> Result<(), LinkError> {
        let mut lines = lines(follower);
        let Some(line) = timeout(PEER_SILENCE, lines.next()).await.map_err(silent)? else { return Ok(()) };
        let Greeting { protocol, purpose } = serde_json::from_str(&line?)?;
        if protocol != PEER_PROTOCOL {
            return Err(LinkError::Protocol(protocol));
        }
        let gateway = match purpose {
            Purpose::Gateway(gateway) => gateway,
            Purpose::Overview(query) => {
                let answer = serde_json::to_string(&self.overview(query).await)?;
                return Ok(timeout(PEER_SILENCE, lines.send(answer)).await.map_err(silent)??);
            }
        };
        let peer = |outbox| Peer::Follower(gateway.clone(), outbox);
        self.exchange(
            lines,
            peer,
            whole,
            |bulletin| Message::Bulletin(gateway.clone(), bulletin),
            PEER_SILENCE,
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
    pub async fn ask(
        leader: impl AsyncRead + AsyncWrite,
        query: Query,
    ) -> Result<Option<Overview>, LinkError> {
        let mut lines = lines(leader);
        let greeting = Greeting { protocol: PEER_PROTOCOL, purpose: Purpose::Overview(query) };
        lines.send(serde_json::to_string(&greeting)?).await?;
        let Some(line) = timeout(PEER_SILENCE, lines.next()).await.map_err(silent)? else { return Ok(None) };
        Ok(serde_json::from_str(&line?)?)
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
        patience: Duration,
    ) -> Result<(), LinkError> {
        let (outbox, mut outgoing) = mpsc::channel(BACKLOG);
        let current = outbox.downgrade();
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
            while let Some(line) = timeout(patience, stream.next()).await.map_err(silent)? {
                // The loop drops our outbox when a newer connection from the same peer replaces this one. Messages
                // that are still buffered here are older than those on the new connection, so they must not be
                // delivered.
                if current.strong_count() == 0 {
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

fn whole<T>(message: T) -> Vec<T> {
    vec![message]
}

fn lines<S: AsyncRead + AsyncWrite>(stream: S) -> Framed<std::pin::Pin<Box<S>>, LinesCodec> {
    Framed::new(Box::pin(stream), LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES))
}

fn silent(elapsed: tokio::time::error::Elapsed) -> LinesCodecError {
    io::Error::from(elapsed).into()
}
