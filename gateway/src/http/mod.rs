//! HTTP on the wire.

pub(crate) mod coalesced_writer;
pub(crate) mod socket;
pub(crate) mod websocket;
