//! The calls with which a driver asks instances whether they are busy.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{BusyCheck, Key};
use tidegate_proto::{EndpointId, Private, Protocol};

/// One call to make. The driver hands it back with its answer, as [`Observation::Busy`](crate::Observation).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BusyRequest {
    /// The instance's Revision.
    pub revision: Key,
    /// The instance.
    pub instance: EndpointId,
    /// Where it listens.
    pub address: SocketAddr,
    /// What it speaks.
    pub protocol: Protocol,
    /// What to ask, and how to read the answer.
    pub check: BusyCheck,
    /// The value of the check's credential, if it has one.
    pub credential: Option<Private>,
    /// When the core asked for the call.
    pub asked: Timestamp,
}

impl BusyRequest {
    /// How long the instance has to answer.
    pub const TIMEOUT: Duration = Duration::from_secs(5);
}

/// What an instance has said.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BusyAnswer {
    /// It has work.
    Busy,
    /// It has none.
    Idle,
    /// It has said neither, for this reason. That does not count as idle.
    Unknown(String),
}
