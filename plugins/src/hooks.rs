//! The trait that plugins implement, and the context that they share.

use std::net::IpAddr;

use crate::{Refusal, RequestHeader, ResponseHeader};

/// A policy of one rule. Hooks run on the gateway's worker threads and must not block.
pub trait Plugin: Send + Sync {
    /// Runs before the request is held or counted, so a refusal wakes nothing and ends the chain.
    fn on_request(&self, _request: &RequestHeader, _context: &mut Context) -> Result<(), Refusal> {
        Ok(())
    }

    /// Edits the copy of the request that the app gets. It runs again if the request is retried.
    fn on_forward(&self, _request: &mut RequestHeader, _context: &Context) {}

    /// Edits the head of the app's final response.
    fn on_response(&self, _response: &mut ResponseHeader, _context: &Context) {}
}

/// What is known about one request beyond its head.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// Where it came from.
    pub client: Option<IpAddr>,
    /// Which entry of the rule's split serves it, once a plugin has chosen.
    pub target: Option<usize>,
    /// It must neither wake the app nor keep it awake.
    pub passive: bool,
    /// It gets the rule's waiting page in place of a long hold.
    pub impatient: bool,
}
