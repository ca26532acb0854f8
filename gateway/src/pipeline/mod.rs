//! One request, from its parsed head to the last byte of its response. Start reading in [`serve`].
//!
//! 1. [`admission`] matches a rule, runs its plugins, and waits for a slot on an instance.
//! 2. [`forward`] sends the request there, and [`pump`] moves both bodies.
//! 3. If either step gives up, [`local_reply`] tells the client.
//!
//! Nothing here is spawned, so a request is cancelled by dropping its future.

mod abort;
mod admission;
mod buffering;
mod connection_auth;
mod connection_info;
mod error_page;
mod exchange;
mod forward;
mod forwarding_headers;
mod headers;
mod local_reply;
mod origin;
mod pipe;
mod pump;
mod recording;
mod request_body;
mod request_head;
mod response;
mod retry;
mod routing;
mod serve;
mod session;
mod shared;
mod subrequest;
mod target;
mod timeouts;

pub(crate) use self::connection_info::ConnectionInfo;
pub(crate) use self::routing::find_without_effect;
pub(crate) use self::serve::Request;
pub(crate) use self::shared::Pipeline;
