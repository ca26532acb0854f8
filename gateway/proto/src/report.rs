//! Gateway to scaler.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{EndpointId, PoolId};

/// The state of every pool that has something to say. A pool that is left out is idle.
///
/// A gateway reports once a second, and early when it has applied an update, when the queue of a
/// pool without usable endpoints grows, and when a draining endpoint empties. It sends nothing
/// on a connection before it has applied that connection's first update.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The version of the last update applied before anything below was read.
    pub applied: u64,
    /// On the regular reports, the second that the [`Load`]s cover, counted on the gateway's
    /// monotonic clock from any start. Each second is reported at most once.
    pub second: Option<u64>,
    /// The pools that are not idle.
    pub pools: BTreeMap<PoolId, PoolReport>,
}

/// One pool at one gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolReport {
    /// The load since the last regular report. It is zero on early reports.
    pub load: Load,
    /// Requests held now.
    pub held: u32,
    /// Requests running now, on each endpoint that has any.
    pub running: BTreeMap<EndpointId, u32>,
    /// Endpoints that are marked as draining and run no request.
    pub drained: Vec<EndpointId>,
}

/// Load over an interval of about a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// The time-weighted mean of held and running requests. One request that spans the whole
    /// interval gives exactly 1.
    pub concurrency: f64,
    /// Requests that arrived, refused ones included unless the pool is stopped.
    pub arrivals: u32,
}
