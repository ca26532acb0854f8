//! Gateway to scaler.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::{EndpointId, PoolId, RouteId};
use crate::inspection::InspectionResult;
use crate::is_default::is_default;
use crate::pool::PoolLabels;

/// The state of every pool that has something to say. A pool that is left out is idle.
///
/// A gateway reports once a second, and early, at most every few milliseconds, when
/// - it has applied an update;
/// - a queue starts, empties, or grows while its pool has no usable endpoint;
/// - a request ends on an endpoint that is draining or over its slots;
/// - a request of a contended pool ends.
///
/// It sends nothing on a connection before it has applied that connection's first update.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The version of the last update applied before anything below was read.
    pub applied: u64,
    /// The time since the gateway started, on its monotonic clock.
    pub clock: Duration,
    /// On the regular reports, the second of that clock which the [`Load`]s cover. Each second is
    /// reported at most once.
    pub second: Option<u64>,
    /// The pools that are not idle.
    pub pools: BTreeMap<PoolId, PoolReport>,
    /// On the regular reports, the figures that are only shown to people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traffic: Traffic,
    /// The answer to an [`Inspection`](crate::Inspection). It is sent in place of a report, so no other field counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Box<InspectionResult>>,
}

/// The requests that have ended since the last regular report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Traffic {
    /// By route and configured host. Both are empty for the requests that met no rule.
    pub hosts: Vec<(RouteId, String, RequestCounts)>,
    /// By app, what the [`Load`]s leave out because the gateway has answered in the app's place.
    pub refusals: Vec<(PoolLabels, RequestCounts)>,
}

/// A number of requests, and a number of server errors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RequestCounts {
    /// The requests.
    pub requests: u32,
    /// The 5xx answers.
    pub errors: u32,
}

/// One pool at one gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolReport {
    /// The load since the last regular report. It is zero on early reports.
    pub load: Load,
    /// Requests held now.
    pub held: u32,
    /// How long the first of them has waited.
    pub oldest_held: Duration,
    /// Requests running now, on each endpoint that has any, listed in the pool or not.
    pub running: BTreeMap<EndpointId, u32>,
    /// How many of the held requests match a no-wake pattern. They need slots, but are not load.
    #[serde(default)]
    pub passive_held: u32,
    /// The same for the running ones.
    #[serde(default)]
    pub passive_running: u32,
    /// How long the oldest slow passive request has run, such as a large upload, which a drain would have to wait
    /// for. Streams do not count, since a drain ends them. It is zero if there is none.
    #[serde(default)]
    pub oldest_passive: Duration,
    /// How many of the held and running requests are TCP connections.
    #[serde(default, skip_serializing_if = "is_default")]
    pub connections: u32,
    /// Who the load comes from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callers: Option<Box<Callers>>,
}

/// Samples of a pool's requests, for people who ask why it is awake. Times are on the gateway's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Callers {
    /// A request of the last second.
    pub recent: Option<Caller>,
    /// The first one that was held while the pool was asleep, until the first answer has been reported.
    pub waking: Option<Caller>,
    /// When that answer came.
    pub first_answer: Option<Duration>,
    /// When the oldest running request arrived. A passive one counts only if it is slow, and no other runs.
    pub oldest_since: Option<Duration>,
    /// That request, once it has been described.
    pub oldest: Option<Caller>,
}

/// One request. It holds no query and no header that could be a secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Caller {
    /// Its method, `WebSocket` or [`Self::TCP`].
    pub method: String,
    /// Its path, cut short, or the port of a TCP connection.
    pub path: String,
    /// Its `User-Agent`, cut short.
    pub agent: String,
    /// The client's address.
    pub client: String,
}

impl Caller {
    /// What a TCP connection has in place of a method.
    pub const TCP: &str = "TCP";
}

/// Load over an interval of about a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// The time-weighted mean of held and running requests. One request that spans the whole
    /// interval gives exactly 1.
    pub concurrency: f64,
    /// Requests that arrived, those that overflowed the queue included.
    pub arrivals: u32,
    /// Forwarded requests that got their status, from the app or as the gateway's 502 or 504.
    pub responses: u32,
    /// The responses that were 5xx, and the gRPC calls that ended with a server's error.
    pub errors: u32,
}

impl RequestCounts {
    /// Adds to both numbers.
    pub fn add(&mut self, requests: u32, errors: u32) {
        self.requests = self.requests.saturating_add(requests);
        self.errors = self.errors.saturating_add(errors);
    }
}
