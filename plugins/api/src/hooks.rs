//! The trait that plugins implement, and the context that they share.

use std::pin::Pin;

use http::{HeaderName, HeaderValue};

use crate::{Origin, Refusal, RequestHeader, ResponseHeader};

/// Headers, in order.
pub type Headers = Vec<(HeaderName, HeaderValue)>;

/// A verdict that takes time. One that admits gives headers for the app, which replace the client's in every spelling.
pub type Check = Pin<Box<dyn Future<Output = Result<Headers, Refusal>> + Send>>;

/// A policy of one rule. Hooks run on the gateway's worker threads and must not block.
pub trait Plugin: Send + Sync {
    /// Runs before the request is held or counted, so a refusal wakes nothing and ends the chain.
    fn on_request(&self, _request: &RequestHeader, _context: &mut Context) -> Result<(), Refusal> {
        Ok(())
    }

    /// Follows [`Self::on_request`]. The chain goes on once the verdict is in.
    fn check(&self, _request: &RequestHeader, _context: &Context) -> Option<Check> {
        None
    }

    /// Edits the copy of the request that the app gets. It runs again if the request is retried.
    fn on_forward(&self, _request: &mut RequestHeader, _context: &Context) {}

    /// Edits the head of the final response, be it the app's or the gateway's.
    fn on_response(&self, _response: &mut ResponseHeader, _context: &Context) {}
}

/// What is known about one request beyond its head.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// Where it came from.
    pub origin: Origin,
    /// Which entry of the rule's split serves it, once a plugin has chosen.
    pub target: Option<usize>,
    /// It must neither wake the app nor keep it awake.
    pub passive: bool,
    /// It gets the rule's waiting page in place of a long hold.
    pub impatient: bool,
    /// Requests with the same value go to the same instance while that has room.
    pub affinity: Option<u32>,
    /// The most bytes that its body may have.
    pub body_limit: Option<u64>,
    /// Headers that are added to the response.
    pub reply_headers: Headers,
}
