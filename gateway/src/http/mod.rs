//! Heads and bodies on the wire, for HTTP/1 and HTTP/2, towards clients and towards apps.
//!
//! The forwarding loop sees either side as a [`Peer`], whatever its protocol.

mod coalesced_writer;
pub(crate) mod codec;
mod date;
pub(crate) mod hop_by_hop;
mod http1;
mod http1_client;
mod http2;
mod http2_client;
mod peer;
mod socket;
mod stream_windows;
pub(crate) mod tcp;
mod timer;
pub(crate) mod websocket;

pub(crate) use self::coalesced_writer::{CoalescedWriter, SocketHandle};
pub(crate) use self::http1::{HeadError, Http1Connection};
pub(crate) use self::http1_client::Http1Client;
pub(crate) use self::http2::{Http2Body, h2_cause, io_error, prepare_http2_request};
pub(crate) use self::http2_client::Http2Client;
pub(crate) use self::peer::{Client, Frame, Peer};
pub(crate) use self::socket::Socket;
pub(crate) use self::stream_windows::{MAX_LARGE_HELD_BODIES, MAX_STREAMS, StreamCounts, Windows};
pub(crate) use self::timer::Timer;
