//! What a queue gives a request: its place, and then its slot.

use std::net::SocketAddr;
use std::time::Duration;

use tidegate_proto::{EndpointId, Protocol, Timeouts};

/// A request's place in the queue. A request that is held again keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    pub(crate) arrived: Duration,
    number: u64,
    /// Tells apart the tickets of a shard, which all have one number.
    serial: u64,
    pub(crate) options: AdmitOptions,
}

/// What a request asks of a pool, beyond a slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AdmitOptions {
    /// It neither wakes the pool nor counts as its load.
    pub passive: bool,
    /// Requests with the same value go to the same instance while that has room.
    pub affinity: Option<u32>,
    /// The fingerprint of the instance that gets it while that has room, whatever its affinity.
    pub instance: Option<u32>,
    /// It is a whole TCP connection.
    pub is_connection: bool,
}

/// A request's right to run on an instance. It must be handed back to the queue exactly once.
#[derive(Debug, PartialEq, Eq)]
pub struct Slot {
    /// The instance.
    pub endpoint: EndpointId,
    /// Where it listens.
    pub address: SocketAddr,
    /// What it speaks.
    pub protocol: Protocol,
    /// The limits on the request.
    pub timeouts: Timeouts,
    pub(crate) ticket: Ticket,
    pub(super) half_open: bool,
}

impl Ticket {
    pub(super) fn new(number: u64, arrived: Duration, options: AdmitOptions) -> Self {
        Self { arrived, number, serial: 0, options }
    }

    pub(crate) fn next_in_series(self, arrived: Duration) -> Self {
        Self { arrived, serial: self.serial + 1, ..self }
    }
}

impl Slot {
    pub(crate) fn new(
        endpoint: EndpointId,
        address: SocketAddr,
        protocol: Protocol,
        timeouts: Timeouts,
        ticket: Ticket,
    ) -> Self {
        Self { endpoint, address, protocol, timeouts, ticket, half_open: false }
    }

    /// Whether the instance was ejected, and this request tests whether it has recovered.
    pub fn is_half_open(&self) -> bool {
        self.half_open
    }
}
