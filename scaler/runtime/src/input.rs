//! The messages that the back end and the connections send to the scaler's loop.

use tidegate_core::overview::{DayHistory, Overview, Query, RouteQuery, Routes};
use tidegate_core::{GatewayId, Message, Observation, PeerReport, SlotGrant};
use tidegate_proto::Update;
use tokio::sync::{mpsc, oneshot};

#[derive(Debug)]
pub(crate) enum Input {
    /// The back end has seen a change.
    Observation(Observation),
    /// The gateway or another scaler has sent a message.
    Message(Message),
    /// A new connection replaces any earlier one to the same peer.
    Connected(Peer),
    /// Someone asks for an overview.
    Overview(Query, oneshot::Sender<Option<Overview>>),
    /// Someone asks for the routes of this scaler's gateway.
    Routes(RouteQuery, oneshot::Sender<Routes>),
    /// The back end asks for the history to store.
    History(oneshot::Sender<Option<DayHistory>>),
    /// The back end has read the history that earlier leaders stored.
    StoredHistory(DayHistory),
}

/// The other end of a connection, with the queue of messages to send to it.
#[derive(Debug)]
pub(crate) enum Peer {
    Gateway(mpsc::Sender<Update>),
    Leader(mpsc::Sender<PeerReport>),
    Follower(GatewayId, mpsc::Sender<SlotGrant>),
}
