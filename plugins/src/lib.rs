//! What a plugin is.
//!
//! Each rule of the route table has its own chain of [`Plugin`]s, built when the rule changes. Their
//! hooks are synchronous. A request that passes the chain goes on to the activator, the only step
//! that may wait. Either can end the request with a [`Refusal`].

mod hooks;
mod refusal;

pub use hooks::{Context, Plugin};
pub use pingora_http::{RequestHeader, ResponseHeader};
pub use refusal::{Refusal, Subject};

/// Runs the guide's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../docs/writing-a-plugin.md")]
struct Guide;
