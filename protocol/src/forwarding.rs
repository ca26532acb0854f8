//! How a rule sends requests to its instances: port, protocol, TLS, timeouts and retries.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::is_default::is_default;
use crate::pool::Protocol;
use crate::tls::BackendTls;

/// What a rule overrides of its pools' settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Forwarding {
    /// The port of each instance.
    pub port: Option<u16>,
    /// What is spoken there.
    pub protocol: Option<Protocol>,
    /// TLS around it.
    pub tls: Option<BackendTls>,
    /// The longest wait for a connection.
    pub connect_timeout: Option<Duration>,
    /// From the request's arrival to the end of its response.
    pub request_timeout: Option<Duration>,
    /// The same for each attempt, from when it is forwarded.
    pub attempt_timeout: Option<Duration>,
    /// How long the app may be silent while nothing is being sent to it.
    pub read_timeout: Option<Duration>,
    /// How long a request's body may make no progress.
    pub send_timeout: Option<Duration>,
    /// When the request is tried again.
    pub retry: Option<Retry>,
    /// Whether the app gets the headers that ingress-nginx adds to the usual ones, such as `X-Real-IP`.
    #[serde(skip_serializing_if = "is_default")]
    pub nginx_headers: bool,
    /// Whether a body of unknown length is read ahead, so that the app can be told its length.
    #[serde(skip_serializing_if = "is_default")]
    pub buffers_request: bool,
    /// How a client's requests are kept on one instance.
    #[serde(skip_serializing_if = "is_default")]
    pub session_persistence: Option<Arc<SessionPersistence>>,
    /// What applies to a connection that is forwarded as TCP.
    #[serde(skip_serializing_if = "is_default")]
    pub tcp: TcpOptions,
}

/// A token that names the instance which has served a client. It outranks the weights of every back end that has any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionPersistence {
    /// The name of the cookie or the header.
    pub name: String,
    /// Whether the token travels in a header, and not in a cookie.
    pub is_header: bool,
    /// How long a token is valid.
    pub lifetime: Option<Duration>,
    /// Whether the cookie outlasts the browser's session, until its lifetime is over.
    pub is_permanent: bool,
}

/// How a TCP connection is forwarded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TcpOptions {
    /// After so long without a byte in either direction, it is passive until the next.
    pub idle_after: Option<Duration>,
    /// The header that tells the app the client's address.
    pub proxy_protocol: Option<ProxyProtocol>,
}

/// A version of HAProxy's PROXY protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ProxyProtocol {
    /// A line of text.
    V1,
    /// A binary header.
    V2,
}

/// Further attempts, after these statuses, a broken connection or an attempt's timeout.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Retry {
    /// The statuses.
    pub statuses: Vec<u16>,
    /// How many attempts may follow the first.
    pub attempts: u32,
    /// The pause before each.
    pub backoff: Duration,
}
