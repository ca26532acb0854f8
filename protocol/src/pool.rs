//! Pools: the instances behind a route, and how requests wait for them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::EndpointId;
use crate::page::Stop;

/// A set of interchangeable instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// What metrics and logs call it.
    pub labels: PoolLabels,
    /// What its instances speak.
    pub protocol: Protocol,
    /// Limits on a forwarded request.
    pub timeouts: Timeouts,
    /// Limits on a held request.
    pub hold: Hold,
    /// Whether requests may wait for it.
    pub state: PoolState,
    /// Its instances. One that leaves the list keeps its running requests and gets no more.
    pub endpoints: Vec<Endpoint>,
    /// Instances that are wanted but not endpoints yet. A backlog keeps a share for each of them.
    pub starting: u32,
    /// Requests wait for its slots at some gateway, so the end of each request is reported at once.
    pub contended: bool,
    /// Why its last start failed, in one word, until one succeeds. Meanwhile passive requests get that error, and are
    /// not told that the app is asleep.
    pub broken: Option<String>,
}

/// The names of a pool that users know.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PoolLabels {
    /// Its namespace.
    pub namespace: String,
    /// The Service or Configuration that it belongs to.
    pub service: String,
    /// Its Revision.
    pub revision: String,
}

/// The protocol towards an instance, whatever the client spoke.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Protocol {
    /// HTTP/1.1.
    #[default]
    Http1,
    /// HTTP/2, in cleartext unless the rule asks for TLS.
    H2c,
}

/// Knative's three timeouts. Their clocks start when the request is forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeouts {
    /// Until the last byte of the response.
    pub total: Duration,
    /// Until the response head or, on a WebSocket, the app's first frame.
    pub response_start: Option<Duration>,
    /// Between two writes of the response.
    pub idle: Option<Duration>,
}

/// How many requests may wait for a slot, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// The length of the queue.
    pub max_held: u32,
    /// The longest wait.
    pub timeout: Duration,
}

/// What happens to held and new requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PoolState {
    /// They get a slot, or wait for one.
    #[default]
    Serving,
    /// They get the stop page, and do not count as load.
    Stopped(Stop),
    /// It has no instance and needs this stopped app, so they are refused at once, and do not count as load.
    DependencyStopped(String),
    /// It has no instance, and nothing here can start one, so they are refused at once.
    Empty,
    /// No instance can start, so they are refused at once, and do not count as load.
    Failing {
        /// One word, such as `ExitCode1`. Callers see it, so it holds no detail.
        reason: String,
        /// How long until the next attempt, at most.
        retry_after: Duration,
    },
}

/// One instance of a pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Its identity.
    pub id: EndpointId,
    /// The name of its pod or process, for the access log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Arc<str>>,
    /// Where it listens.
    pub address: SocketAddr,
    /// How many requests this gateway may run on it at once; `None` is no limit.
    pub slots: Option<u32>,
    /// It gets no new requests, and the gateway reports when its last one has ended.
    pub draining: bool,
    /// Its time to drain is over: it gets no new requests, and the gateway ends those that it has.
    pub expired: bool,
}
