//! Pools and moments for this crate's tests.

use std::time::Duration;

use tidegate_proto::{Endpoint, EndpointId, Hold, Pool, PoolLabels, PoolState, Protocol, Timeouts};

use crate::queue::Moment;

pub(crate) const HOLD_TIMEOUT_MS: u64 = 60_000;

pub(crate) fn at(millis: u64) -> Moment {
    Moment { clock: Duration::from_millis(millis), slots_until: None }
}

/// A pool with an endpoint for each letter of `names`.
pub(crate) fn pool(names: &str, slots: Option<u32>) -> Pool {
    let endpoint = |name: char| Endpoint {
        id: EndpointId::new(name.to_string()),
        name: None,
        address: ([127, 0, 0, 1], name as u16).into(),
        slots,
        draining: false,
        expired: false,
    };
    Pool {
        labels: PoolLabels::default(),
        protocol: Protocol::Http1,
        timeouts: Timeouts { total: Duration::from_secs(300), response_start: None, idle: None },
        hold: Hold { max_held: 1000, timeout: Duration::from_millis(HOLD_TIMEOUT_MS) },
        state: PoolState::Serving,
        endpoints: names.chars().map(endpoint).collect(),
        starting: 0,
        contended: false,
        broken: None,
    }
}
