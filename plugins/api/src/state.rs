//! The state that a request's plugins share.

use http::{Extensions, HeaderName, HeaderValue};

use crate::origin::Origin;

/// Headers, in order.
pub type Headers = Vec<(HeaderName, HeaderValue)>;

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

/// All that a request's plugins share. It starts afresh if the request is routed again.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RequestState {
    /// What the gateway itself acts on.
    pub context: Context,
    /// Plugins' own values, one of each type.
    pub extensions: Extensions,
    /// Headers for the app that replace the client's in every spelling, such as the name of a signed-in user. One with
    /// an empty value only removes the client's.
    pub auth_headers: Headers,
}

impl RequestState {
    /// The state of a request that no plugin has seen yet.
    pub fn new(origin: Origin) -> Self {
        Self { context: Context { origin, ..Context::default() }, ..Self::default() }
    }

    /// Adds to [`Self::auth_headers`], in place of earlier ones of the same names.
    pub fn set_auth_headers(&mut self, headers: Headers) {
        self.auth_headers.retain(|(earlier, _)| headers.iter().all(|(name, _)| name != earlier));
        self.auth_headers.extend(headers);
    }
}
