//! How a rule sends requests to its instances: port, protocol, TLS, timeouts and retries.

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
