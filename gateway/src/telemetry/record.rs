//! What is known about a request or a TCP connection once it has ended.

use std::net::IpAddr;
use std::time::Duration;

use tidegate_plugin::{Origin, Outcome};
use tidegate_proto::RouteId;

use crate::http::codec::ReceivedRequest;

pub(crate) struct RequestRecord<'a> {
    pub(crate) request: &'a ReceivedRequest,
    /// As the client sent it. It lacks the query, which often holds secrets.
    pub(crate) path: &'a str,
    pub(crate) id: &'a str,
    pub(crate) origin: &'a Origin,
    pub(crate) outcome: &'a Outcome,
    pub(crate) route: Option<&'a RouteId>,
    /// The last instance that it was sent to. It is known only while the access log is on.
    pub(crate) pod: Option<&'a str>,
    /// How long it waited for a slot, if it did.
    pub(crate) held_for: Option<Duration>,
    /// How long after its arrival it was sent to an instance, if it was.
    pub(crate) forwarded_after: Option<Duration>,
}

pub(crate) struct ConnectionRecord<'a> {
    pub(crate) client: IpAddr,
    /// The port that the client dialled.
    pub(crate) port: u16,
    /// The name in its TLS handshake, if it had one.
    pub(crate) server_name: Option<&'a str>,
    pub(crate) route: Option<&'a RouteId>,
    pub(crate) pod: Option<&'a str>,
    /// Why the gateway refused it or cut it short, if it did.
    pub(crate) reason: Option<&'static str>,
    pub(crate) bytes_received: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) duration: Duration,
    /// How long it waited for an instance, if it did.
    pub(crate) held_for: Option<Duration>,
}
