//! Scaler to gateway.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Page, PageId, Pool, PoolId, Route, RouteId};

/// The present state of the routes and pools that it names. It is applied as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    /// Rises with each update on a connection; [`Report::applied`](crate::Report) echoes it.
    pub version: u64,
    /// This is the whole state, so whatever it does not name is gone. A connection starts with one.
    pub complete: bool,
    /// New settings, if they changed.
    pub settings: Option<GatewaySettings>,
    /// Limited endpoints admit requests only until the gateway's clock, as in
    /// [`Report::clock`](crate::Report), reads this. After that their slots may be another
    /// gateway's. `None` sets no end.
    pub slots_until: Option<Duration>,
    /// Routes; `None` removes one. A pool that is left with no weight in any rule has the requests
    /// that it holds routed again, in order and with the time that they have waited.
    pub routes: BTreeMap<RouteId, Option<Route>>,
    /// Pools; `None` removes one. The requests that it holds are routed again, or else refused.
    pub pools: BTreeMap<PoolId, Option<Pool>>,
    /// Owners' pages; `None` removes one.
    #[serde(default)]
    pub pages: BTreeMap<PageId, Option<Page>>,
}

/// The settings that a gateway follows while it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewaySettings {
    /// How many requests may be held over all pools. One pool alone gets nine tenths of it.
    pub max_held_total: u32,
    /// Whether each request is logged.
    pub access_log: bool,
}
