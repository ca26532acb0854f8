//! What scalers say to each other. The leader says the same to itself, so one gateway is no special case.
//!
//! Both messages carry whole state: one that is lost is made good by the next.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidegate_proto::{EndpointId, PoolId, Report, RouteId};

/// A gateway and the scaler beside it: the name of their pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GatewayId(pub String);

impl fmt::Display for GatewayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// To the leader: a gateway's report, and what the gateway was going by when it made it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerReport {
    pub(crate) report: Report,
    /// Tells this connection to the gateway, whose clock may restart with each, from all that this
    /// scaler and its forerunners have had.
    #[serde(rename = "link")]
    pub(crate) connection: u64,
    pub(crate) applied: Applied,
    /// Its scaler heeds the quorum in the Lease when it takes the lead. Those of the release 5bc0281 do not.
    #[serde(default)]
    pub(crate) heeds_quorum: bool,
}

impl PeerReport {
    pub(crate) fn new(report: Report, connection: u64, applied: Applied) -> Self {
        Self { report, connection, applied, heeds_quorum: true }
    }
}

/// What a gateway has taken to heart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Applied {
    /// The last slot grant.
    #[serde(rename = "directive")]
    pub slot_grant: Option<Serial>,
    pub grants: Grants,
    /// The drain mark of each marked instance.
    pub draining: BTreeMap<EndpointId, Timestamp>,
    /// The resource version of each object that is waiting to be routable.
    pub routed: BTreeMap<RouteId, String>,
}

/// From the leader: a gateway's share of the instances that have a concurrency limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotGrant {
    pub(crate) serial: Serial,
    /// `None` asks the gateway to keep what it has, and to say what that is.
    pub(crate) grants: Option<Grants>,
}

/// Tells one slot grant from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Serial {
    /// When its sender took the lead.
    pub term: Timestamp,
    pub number: u64,
}

/// All the slots of one gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grants {
    pub expiry: Expiry,
    pub pools: BTreeMap<PoolId, PoolGrant>,
}

/// When grants lapse, on the gateway's own clock so that no delay on the way can lengthen them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Expiry {
    #[serde(rename = "link")]
    pub connection: u64,
    pub clock: Duration,
}

/// One gateway's slots in one pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PoolGrant {
    pub slots: Slots,
    pub contended: bool,
}

/// A count for each endpoint; one that is left out has none.
pub(crate) type Slots = BTreeMap<EndpointId, u32>;

impl Expiry {
    /// The time on the gateway's clock, which is long past if the grants were made for another link.
    pub fn on_connection(self, connection: u64) -> Duration {
        if self.connection == connection { self.clock } else { Duration::ZERO }
    }
}
