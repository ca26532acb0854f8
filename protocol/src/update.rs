//! Scaler to gateway.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::ids::{PageId, PoolId, RouteId, SharedId};
use crate::inspection::Inspection;
use crate::page::Page;
use crate::pool::Pool;
use crate::route::Route;
use crate::tls::Private;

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
    /// What the [`SharedText`](crate::SharedText)s of later routes stand for; `None` removes one.
    #[serde(default)]
    pub texts: BTreeMap<SharedId, Option<Private>>,
    /// This is only a piece: its routes, pools and pages belong to the next update that is not.
    #[serde(default)]
    pub more: bool,
    /// A question that is sent in place of an update, so no other field counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Box<Inspection>>,
}

/// The settings that a gateway follows while it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewaySettings {
    /// How many requests may be held over all pools. One pool alone gets nine tenths of it.
    pub max_held_total: u32,
    /// Whether each request is logged.
    pub access_log: bool,
    /// Settings of clients' connections and of responses.
    #[serde(default)]
    pub edge: EdgeSettings,
    /// Where traces go, if anywhere.
    #[serde(default)]
    pub tracing: Option<Tracing>,
    /// The addresses of the gateways' pods and Services in a cluster.
    #[serde(default)]
    pub gateway_addresses: Vec<IpAddr>,
}

/// Settings of clients' connections and of responses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EdgeSettings {
    /// The peers whose forwarding headers are believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Whether those may start a connection with a PROXY protocol header.
    pub proxy_protocol: bool,
    /// How many client connections may be open.
    pub max_connections: u32,
    /// How many of them may come from one address; 0 is no limit.
    pub max_connections_per_client: u32,
    /// The `max-age` of `Strict-Transport-Security`, in seconds; 0 sends none.
    pub hsts_max_age: u32,
    /// Whether it covers subdomains.
    pub hsts_include_subdomains: bool,
    /// Whether text responses are compressed.
    pub compression: bool,
    /// With which encodings, in order of preference.
    pub compression_encodings: Vec<String>,
    /// The port in the `Location` of a redirect to HTTPS; `None` is 443.
    pub https_port: Option<u16>,
}

impl Default for EdgeSettings {
    fn default() -> Self {
        Self {
            trusted_proxies: Vec::new(),
            proxy_protocol: false,
            max_connections: 50_000,
            max_connections_per_client: 0,
            hsts_max_age: 0,
            hsts_include_subdomains: false,
            compression: false,
            compression_encodings: ["gzip", "zstd", "br"].map(String::from).into(),
            https_port: None,
        }
    }
}

/// An OpenTelemetry collector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracing {
    /// The URL that takes traces as OTLP over HTTP.
    pub endpoint: String,
    /// How many of each million requests start a trace. One that comes with a trace follows its caller's choice.
    pub per_million: u32,
}
