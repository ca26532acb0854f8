//! What a plugin is.
//!
//! Each rule of the route table has its own chain of [`Plugin`]s, built when the rule changes. Their
//! hooks are synchronous, but for [`Plugin::check`]. A request that passes the chain goes on to the
//! activator. Either can end the request with a [`Refusal`].

mod hooks;
mod origin;
pub mod path;
mod refusal;
mod reserved;
pub mod variables;

pub use hooks::{Check, Context, Headers, Plugin};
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
