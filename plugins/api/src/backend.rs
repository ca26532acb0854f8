//! Back ends that a plugin's config names, and the requests that a plugin sends to them.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;

use crate::RequestHeader;
use crate::origin::Origin;
use crate::refusal::Refusal;

/// The response to a [`Subrequest`], or why there is none.
pub type SubrequestResponse = Pin<Box<dyn Future<Output = Result<Response<Bytes>, Refusal>> + Send>>;

/// A Service behind its own plugins. The gateway implements this trait.
pub trait Backend: Any + Send + Sync {
    /// Sends a request of the plugin's own. Dropping the future cancels it.
    fn send(self: Arc<Self>, request: Subrequest) -> SubrequestResponse;
}

/// The back ends that the gateway serves under cluster-local names. The gateway implements this trait.
pub trait InternalRoutes: Send + Sync {
    /// The back end for a request, if the gateway serves its `Host` and path.
    fn find(&self, request: &RequestHeader) -> Option<Arc<dyn Backend>>;
}

/// A request that a plugin makes. It gets no forwarding headers, and appears in no access log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Subrequest {
    /// Its head. The gateway sets `Content-Length`.
    pub head: RequestHeader,
    /// Its body.
    pub body: Bytes,
    /// The client for whom it is made, as the back end's own access rules see it.
    pub origin: Origin,
    /// Whether it wakes a sleeping app and waits for a slot. Otherwise it is refused unless a slot is free.
    pub may_wake: bool,
    /// A longer response body is an error. With `None` the body is discarded, however long it is.
    pub max_response_bytes: Option<usize>,
}

impl Subrequest {
    /// A request that may wake its app, and whose response body may have up to 1 MiB.
    pub fn new(head: RequestHeader, body: Bytes, origin: Origin) -> Self {
        Self { head, body, origin, may_wake: true, max_response_bytes: Some(1 << 20) }
    }
}
