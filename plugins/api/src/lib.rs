//! What a plugin is.
//!
//! Each rule of the route table has its own chain of [`Plugin`]s, built when the rule changes. A request that passes
//! the chain goes on to its pool's [`Admission`], which holds it until an instance has a slot.

mod admission;
mod backend;
mod body;
pub mod chain;
mod decision;
mod hooks;
mod origin;
pub mod path;
mod refusal;
mod reserved;
pub mod variables;

pub use admission::{Admission, AdmissionPermit, AdmissionRequest, Held, QueuePosition, Rejection};
pub use backend::{Backend, Subrequest, SubrequestResponse};
pub use body::BodyFilter;
pub use decision::{BoxFuture, Decision, Outcome, Reply};
pub use hooks::{Check, Context, Headers, Plugin, RequestState};
pub use origin::{Origin, authority, cookie, is_local, without_port};
pub use pingora_http::{RequestHeader, ResponseHeader};
pub use refusal::{Refusal, Subject};
pub use reserved::ReservedHeaders;

/// Runs the guide's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-a-plugin.md")]
struct Guide;

/// Runs the example as the release 5bc0281 published it.
#[cfg(doctest)]
#[doc = include_str!("../../../tests/releases/5bc0281/writing-a-plugin.md")]
struct GuideOf5bc0281;
