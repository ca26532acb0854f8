//! What a plugin is.
//!
//! A [`PluginType`] declares a name, a config and a factory, and a [`Registry`] holds the types of one program. The
//! scaler validates configs with the registry. The gateway builds from it a chain of [`Plugin`]s for each rule, when
//! the rule changes. A request that passes the chain goes on to its pool's [`Admission`], which holds it until an
//! instance has a slot.

mod admission;
mod backend;
mod body;
pub mod chain;
pub mod config;
mod connection;
mod decision;
mod head;
mod head_use;
mod hooks;
mod http_client;
mod origin;
pub mod path;
mod plugin_type;
mod private_cookies;
mod refusal;
mod registry;
mod reserved;
mod services;
mod state;
mod user;
pub mod variables;
mod weak_cache;

pub use admission::{Admission, AdmissionPermit, AdmissionRequest, Held, QueuePosition, Rejection};
pub use backend::{Backend, InternalRoutes, Subrequest, SubrequestResponse};
pub use body::{BodyFilter, BufferedBody};
pub use bytes::Bytes;
pub use config::ConfigError;
pub use connection::{ClientCertificates, RequestId};
pub use decision::{BoxFuture, Decision, ErrorPage, ErrorResponse, Outcome, Reply};
pub use head::{is_grpc, signs_in_connection};
pub use head_use::HeadUse;
pub use hooks::{Check, Plugin};
pub use http::{HeaderName, HeaderValue, StatusCode};
pub use http_client::{HttpClient, HttpError, HttpRequest};
pub use origin::{Origin, authority, cookie, is_local, without_port};
pub use pingora_http::{RequestHeader, ResponseHeader};
pub use plugin_type::{BuildContext, PluginType};
pub use private_cookies::PrivateCookies;
pub use refusal::{Refusal, Subject};
pub use registry::{BuildError, Registration, Registry, UnknownType, ValidConfig};
pub use reserved::ReservedHeaders;
pub use services::{BackgroundTask, Services};
pub use state::{Context, Headers, RequestState};
pub use tidegate_proto::{HeaderEdits, Phase, PluginSpec, RouteId, SharedText};
pub use user::User;
pub use weak_cache::WeakCache;

/// Runs the guide's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/writing-a-plugin.md")]
struct Guide;

/// Runs the example as the release 5bc0281 published it.
#[cfg(doctest)]
#[doc = include_str!("../../../tests/releases/5bc0281/writing-a-plugin.md")]
struct GuideOf5bc0281;
