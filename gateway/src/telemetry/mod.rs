//! Metrics, the access log and traces.

mod access_log;
mod log_throttle;
mod metrics;
mod record;
mod routes;
mod traces;

pub(crate) use self::access_log::{log_connection, log_request};
pub(crate) use self::log_throttle::LogThrottle;
pub(crate) use self::metrics::{GaugeGuard, Metrics, PoolMetrics};
pub(crate) use self::record::{ConnectionRecord, RequestRecord};
pub(crate) use self::routes::RouteHost;
pub(crate) use self::traces::{Trace, Tracer};
