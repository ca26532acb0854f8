//! Tidegate's plugins inside your own Pingora proxy.
//!
//! Wrap your `ProxyHttp` in [`WithPlugins`], and have its `upstream_peer` connect to [`upstream`]. Requests then pass
//! a [`Route`]'s plugins, are split between its [`UpstreamPool`]s by weight, and are held while the chosen pool has no
//! free endpoint. You tell each pool where its endpoints are, and when it is stopped.
//!
//! The plugins' hooks run as they do in the gateway, within these limits of `ProxyHttp`:
//! - The client's address is the peer's. Forwarding headers are neither read nor added.
//! - There are no waiting pages, and the only timeouts on a forwarded request are those of your `HttpPeer`.
//! - A request that cannot connect is held again, but only up to the server's `max_retries`.
//! - If a response filter has output left when the trailers come, that output is sent in the trailers' place.
//!   If the app's response has no body at all, the filter's output is ignored.

mod disconnect;
mod exchange;
mod pool;
mod proxy;
mod response_filter;
mod route;
mod subrequest;

pub use exchange::upstream;
pub use pool::UpstreamPool;
pub use proxy::{RequestContext, WithPlugins};
pub use route::{Route, Router};
