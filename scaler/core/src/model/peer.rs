//! The messages between scalers. The leader passes the same messages to itself, so its own gateway is no special
//! case.
//!
//! Each message carries the whole state, so the next one makes up for any that is lost.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidegate_proto::{EndpointId, PoolId, Report, RouteId};

/// Identifies a gateway and its scaler by the name of their pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GatewayId(pub String);

impl fmt::Display for GatewayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A scaler's message to the leader: its gateway's report, and the configuration that the gateway had applied by
/// then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerReport {
    pub(crate) report: Report,
    /// Identifies the scaler's connection to its gateway, and is unique across restarts of either. The gateway's
    /// clock may restart with each connection.
    #[serde(rename = "link")]
    pub(crate) connection: u64,
    pub(crate) applied: Applied,
    /// Whether the sender respects the quorum in the Lease when it becomes the leader. Scalers of release 5bc0281 do
    /// not.
    #[serde(default)]
    pub(crate) heeds_quorum: bool,
}

impl PeerReport {
    pub(crate) fn new(report: Report, connection: u64, applied: Applied) -> Self {
        Self { report, connection, applied, heeds_quorum: true }
    }
}

/// The parts of a gateway's configuration whose acknowledgement the leader waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Applied {
    /// The serial number of the last [`SlotGrant`].
    #[serde(rename = "directive")]
    pub slot_grant: Option<Serial>,
    pub grants: Grants,
    /// The drain mark of each marked instance.
    pub draining: BTreeMap<EndpointId, Timestamp>,
    /// The resource version of each object that is waiting to be routable.
    pub routed: BTreeMap<RouteId, String>,
}

/// The leader's message to a scaler: its gateway's slots on the instances that have a concurrency limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotGrant {
    pub(crate) serial: Serial,
    /// The new slots. `None` asks the gateway to keep its current ones and to report them.
    pub(crate) grants: Option<Grants>,
}

/// Identifies a [`SlotGrant`], across all leaders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Serial {
    /// When its sender became the leader.
    pub term: Timestamp,
    pub number: u64,
}

/// All the slots of one gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grants {
    pub expiry: Expiry,
    pub pools: BTreeMap<PoolId, PoolGrant>,
}

/// When a gateway's slots expire. The time is on the gateway's own clock, so a delayed message cannot extend it.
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
    /// Whether requests are waiting for this pool somewhere, so that a slot which falls idle must be reported at
    /// once.
    pub contended: bool,
}

/// The number of slots on each instance. An instance that is not listed has none.
pub(crate) type Slots = BTreeMap<EndpointId, u32>;

impl Expiry {
    /// The expiry on the gateway's clock. Slots that were granted for another connection have already expired.
    pub fn on_connection(self, connection: u64) -> Duration {
        if self.connection == connection { self.clock } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Scalers of different releases exchange these messages during an upgrade.
    #[test]
    fn renamed_fields_keep_their_released_names_on_the_wire() {
        let serial = Serial { term: Timestamp::UNIX_EPOCH, number: 3 };
        let grants =
            Grants { expiry: Expiry { connection: 5, clock: Duration::ZERO }, pools: BTreeMap::new() };
        let applied = Applied { slot_grant: Some(serial), grants, ..Applied::default() };
        let wire = json!(PeerReport::new(Report::default(), 7, applied));
        assert_eq!(wire["link"], 7);
        assert_eq!(wire["applied"]["directive"]["number"], 3);
        assert_eq!(wire["applied"]["grants"]["expiry"]["link"], 5);
    }
}
