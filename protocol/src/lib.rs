//! What a gateway and its scaler say to each other.
//!
//! The scaler sends [`Update`]s and the gateway answers with [`Report`]s. Both carry state rather
//! than events, so a message can be repeated and a reconnect simply starts again from the whole
//! state. On a socket, each report is one line of JSON, and each update is one or more.

mod filter;
mod forwarding;
mod ids;
mod inspection;
mod is_default;
mod listener;
mod page;
mod password;
mod pattern;
mod pattern_literals;
mod pieces;
mod plugin;
mod pool;
mod report;
mod route;
mod shared;
mod tls;
mod update;
mod visit;

pub use filter::{
    Affinity, BasicAuth, Cors, Filter, ForwardAuth, HeaderEdits, Mirror, PathEdit, RateLimit, Redirect,
    Sources, StickyCookie, Unusable, is_framing_header,
};
pub use forwarding::{Forwarding, ProxyProtocol, Retry, SessionPersistence, TcpOptions};
pub use ids::{EndpointId, PageId, PoolId, RouteId, SharedId, stable_hash};
pub use inspection::{
    BackendListing, CertificateListing, HostListing, Inspection, InspectionResult, OwnAnswer, PluginListing,
    RuleListing, SampleRequest,
};
pub use listener::{ClientValidation, Listener, OwnPort, TcpMode};
pub use page::{NoWake, Page, Reopening, Sleep, Stop, Waiting};
pub use password::{HashError, hash_cost};
pub use pattern::{LazyPattern, Pattern, PatternError};
pub use pieces::{Decoder, Encoder, MissingText};
pub use plugin::{Phase, PluginSpec};
pub use pool::{Endpoint, Hold, Pool, PoolLabels, PoolState, Protocol, Timeouts};
pub use report::{Caller, Callers, Load, PoolReport, Report, RequestCounts, Traffic};
pub use route::{
    DEFAULT_ROUTE_HEADER, Match, PathMatch, Route, Rule, StickySplit, TAG_HEADER, Target, TextMatch,
    VirtualHost,
};
pub use shared::SharedText;
pub use tls::{BackendTls, Certificate, Private, SubjectAltName, TlsClientOptions, Trust};
pub use update::{EdgeSettings, GatewaySettings, Tracing, Update};

/// The longest line that either side accepts.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// What one object may cost a gateway: its rules as JSON, and its compiled regular expressions.
pub const MAX_ROUTE_BYTES: usize = 16 << 20;
